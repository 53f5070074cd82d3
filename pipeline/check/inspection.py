"""Reads a sample of files or topics through the real decoder and join, and writes nothing."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..decode.decoder import Decoder, topic_sources
from ..decode.fields import names_of
from ..decode.hashing import hash_cells
from ..decode.rules import Decoded
from ..decode.schemas.framing import Schemas
from ..engine import Engine
from ..files.log import FileLog, agree_on_ids
from ..files.replay import plan
from ..logs.log import Connection, Log, Partition
from ..model.clock import wall_clock_ms
from ..model.config import Config
from ..model.errors import LagwiseError
from ..model.events import ALIAS, ALLOCATION, RESPONSE
from ..native.kernel import Array
from .findings import ExperimentFindings, Findings
from .inputs import Input

_PATIENCE_S = 20.0
_FETCH_BYTES = 1 << 20
_UNITS_KEPT, _UNITS_SHOWN = 1000, 5


class Inspection:
    """`sample` is about how many events to read of each input."""

    def __init__(self, config: Config, sample: int) -> None:
        if not config.experiments:
            raise LagwiseError("the configuration has no [[experiment]] table")
        self._config, self._sample, self._engine = config, sample, Engine(config.experiments)
        self._inputs: list[Input] = []
        self._problems: list[str] = []
        self._notes: list[str] = []
        self._goals: set[int] = set()
        self._known: list[Array] = [np.zeros(0, np.uint64)]  # the keys of allocated units, and of aliases
        self._units: dict[int, dict[int, str]] = {ALLOCATION: {}, RESPONSE: {}}  # some ids, by kind and key

    def read_files(self, allocations: Path | None, responses: Path | None, aliases: Path | None) -> None:
        """The start of each."""
        planned, logs = plan(self._config.fields, allocations, responses, aliases), {}
        for files, sources in planned:
            self._inputs.append(input := Input(files.name))
            with self._noting_problems():
                logs[input] = FileLog(files, sources, lambda: self._engine.catalog, None)
        agree_on_ids(list(logs.values()))
        for input, log in logs.items():
            with self._noting_problems():
                for file, decoded in log.decoded():
                    if input.findings.events >= self._sample:
                        input.findings.complete = False
                        break
                    if self._engine.learn_arms(decoded):
                        decoded = log.decode(decoded.batch)
                    self._add(input, log.decoder, decoded, file.fields)
        self._notes += [note for files, _ in planned for file in files.all for note in file.notes]

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except LagwiseError as error:
            self._problems.append(str(error))

    async def read_topics(self, log: Log) -> None:
        """The newest records of each partition."""
        sources, schemas = topic_sources(self._config.fields, self._config.topics, log.topic), Schemas()
        named = {self._config.topics.allocations, self._config.topics.responses, self._config.topics.aliases}
        async with log.connect(_PATIENCE_S) as connection:
            for topic, partitions in (await connection.partitions(sources)).items():
                if not partitions:
                    self._problems += [f"there is no topic {topic!r}"] * (topic in named)
                    continue
                self._inputs.append(input := Input(topic))
                with self._noting_problems():
                    await connection.check_inputs([topic])
                decoder = Decoder(sources[topic], self._engine.catalog)
                for number in range(partitions):
                    share = -(-self._sample // partitions)
                    await self._read_partition(connection, Partition(topic, number), share, input, decoder, schemas)

    async def _read_partition(
        self, connection: Connection, partition: Partition, most: int, input: Input, decoder: Decoder, schemas: Schemas
    ) -> None:
        first, end = await connection.bounds(partition)
        start = offset = max(first, end - most)
        enough, deadline = input.findings.events + most, time.monotonic() + _PATIENCE_S
        while offset < end and input.findings.events < enough and time.monotonic() < deadline:
            fetched = (await connection.fetch({partition: offset}, 500, _FETCH_BYTES)).get(partition)
            if fetched and fetched.size:
                records, offset, _, header, *_ = fetched.unpack()
                for batch in schemas.scan(decoder, records, header):
                    self._add(input, decoder, decoder.decode(batch, wall_clock_ms()))
            end = min(end, fetched.end) if fetched else end
        input.findings.complete &= start == first and offset >= end

    def _add(self, input: Input, decoder: Decoder, decoded: Decoded, columns: Iterable[str] = ()) -> None:
        self._engine.add_decoded(decoded)
        input.add(decoder, decoded, columns)
        self._goals.update(np.unique(decoded.events.responses["goal"]).tolist())
        self._known += [decoded.events.allocations["key"], decoded.events.links["key"]]
        for source, rows in decoder.claims.of(decoded.batch):
            if source.kind != ALIAS and len(units := self._units[source.kind]) < _UNITS_KEPT:
                taken = decoded.events.allocations if source.kind == ALLOCATION else decoded.events.responses
                rows = np.flatnonzero(rows & np.isin(decoded.batch.place, taken["place"]))[:_UNITS_KEPT]
                ids = names_of(decoded.batch, source.layout.unit).take(rows)
                units |= {key: ids.cell(row, 80) for row, key in enumerate(hash_cells(ids)[0].tolist())}

    def findings(self) -> Findings:
        experiments = {
            name: ExperimentFindings(
                {arm: report.allocations for arm, report in posterior.arms.items()},
                posterior.events.allocations,
                posterior.events.responses,
            )
            for name, posterior in self._engine.posteriors.items()
        }
        responded = self._units[RESPONSE]
        known = np.isin(np.array(list(responded), np.uint64), np.concatenate(self._known))
        inputs = [input.finish() for input in self._inputs]
        return Findings(
            inputs=inputs,
            experiments=experiments,
            allocated_units=list(self._units[ALLOCATION].values())[:_UNITS_SHOWN],
            unmatched_units=[id for id, met in zip(responded.values(), known, strict=True) if not met][:_UNITS_SHOWN],
            problems=[*self._problems, *(each for input in self._inputs for each in input.problems())]
            or list(self._join_problems(experiments)),
            notes=[
                *self._notes,
                *(each for input in self._inputs for each in input.notes()),
                *self._unseen(experiments),
            ],
        )

    def _unseen(self, experiments: dict[str, ExperimentFindings]) -> Iterator[str]:
        """Names that may be misspelt, though a sample may well lack them."""
        for name, found in experiments.items():
            for arm, units in found.arms.items() if found.allocations.counted else ():
                if not units:
                    yield f"experiment {name!r}: no unit has the arm {arm!r}"
        for goal, id in self._engine.catalog.goal_ids.items() if self._goals else ():
            if goal and id not in self._goals:
                yield f"no response has the goal {goal!r}"

    def _join_problems(self, experiments: dict[str, ExperimentFindings]) -> Iterator[str]:
        """Worth telling only once the inputs are read well."""
        given = {kind for input in self._inputs for kind in input.findings.read_as}
        if not any(input.findings.events for input in self._inputs):
            yield "there are no events to check"
            return
        complete = all(input.findings.complete for input in self._inputs)
        for name, found in experiments.items():
            responses = found.responses
            matched = responses.joined + responses.duplicate + responses.late
            if "allocations" in given and not found.allocations.counted:
                yield f"experiment {name!r}: no event is an allocation of it"
            if "responses" in given and not matched + responses.unmatched:
                yield f"experiment {name!r}: no event is a response for it, with its goal and a value above 0"
            elif found.allocations.counted and responses.unmatched and not matched:
                complaint = (
                    f"experiment {name!r}: none of {responses.unmatched:,} responses follows an allocation of its unit"
                )
                if complete:
                    yield complaint
                else:
                    self._notes.append(f"{complaint}, though a larger --sample may find some")
