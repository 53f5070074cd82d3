"""Moves a deployment from one log to another, with its state, its audit trail, its history and its inputs.

A partition starts at offset 0 in the new log, so whatever names an offset is shifted to match.
"""

import msgspec
from msgspec.structs import replace

from ..decode.formats.json_lines import LINE_BITS
from ..logs.log import Connection, Log, Partition, Record
from ..model.errors import LagwiseError
from .boundaries import Boundary, Extent
from .checkpoints import Checkpoints, Feed
from .control import Control
from .founding import IRREPLACEABLE, founding_change
from .ingest import Ingest
from .messages import Checkpoint, ShardSnapshot, TotalsSnapshot
from .positions import Positions
from .reading import Reader
from .shard import Shard
from .stage import Ownership
from .steering import PATIENCE_S
from .topics import INPUTS, plan

_COPY_BYTES = 8 << 20


async def move(source: Log, target: Log) -> None:
    """Nothing else may use either log meanwhile. The source stays whole, so a move that fails can be made again."""
    async with source.connect(PATIENCE_S) as old, target.connect(PATIENCE_S) as new:
        control = Control(source, old)
        if not (await control.open() and (shards := control.registry.shards)):
            raise LagwiseError("there is no deployment to move")
        topics = plan(target, shards, max((one.experiment.remember_ms for one in control.registry.live), default=0))
        for topic in topics:
            if any((extent := await Extent.measure(new, topic)).ends) or len(extent.ends) not in (
                0,
                topics[topic].partitions,
            ):
                raise LagwiseError(f"{topic} is in use, so nothing was moved; choose another prefix")
        async with Ingest(source, Ownership(frozenset(range(shards))), None) as ingest:
            await ingest.run(to_the_end=True)
        await control.catch_up()
        await new.create(topics)
        await _Move(source, old, control, target, new).run()


class _Move:
    def __init__(self, source: Log, old: Connection, control: Control, target: Log, new: Connection) -> None:
        self._source, self._old, self._control, self._target, self._new = source, old, control, target, new
        self._names = {source.topic(kind): target.topic(kind) for kind in INPUTS}
        self._starts: dict[Partition, int] = {}  # of the inputs: the offset that becomes 0
        self._last_places: dict[str, int] = {}  # what is copied of the inputs is counted, even if `positions` is lost

    async def run(self) -> None:
        """The audit trail goes last: until it is there, no worker takes the rest for a whole deployment."""
        founding = await founding_change(self._target, self._new)
        changes = [
            replace(one, topic_ids=founding.topic_ids) if one.shards else one for one in self._control.trail.changes
        ]
        await self._copy_published()
        await self._copy_inputs()
        await self._copy_state(Control.deployment_of(msgspec.json.encode(changes[0])))
        boundaries = {boundary.revision: self._shifted(boundary) for boundary in self._control.boundaries}
        trail = (one for at, change in enumerate(changes, 1) for one in (change, boundaries.get(at)) if one)
        await self._write("experiments", [(None, [msgspec.json.encode(record)]) for record in trail])

    async def _copy_published(self) -> None:
        reader = Reader(self._old, self._source)
        await reader.catch_up()
        await self._write(
            "posteriors", [(name.encode(), [msgspec.json.encode(one)]) for name, one in reader.latest.items()]
        )
        for name in ("history", "rejected"):
            await self._copy(Partition(self._source.topic(name), 0), Partition(self._target.topic(name), 0))

    async def _copy_inputs(self) -> None:
        for topic, partitions in (await self._old.partitions(self._names)).items():
            for partition in (Partition(topic, number) for number in range(partitions)):
                self._starts[partition] = await self._copy(partition, partition._replace(topic=self._names[topic]))
        await self._new.partitions(self._names.values())
        positions, feeds = [], set(map(self._source.topic, IRREPLACEABLE))
        for position in (one for one in await Positions(self._source, self._old).load() if one.topic not in feeds):
            if topic := self._names.get(position.topic, ""):
                offset = max(position.offset - self._starts[Partition(position.topic, position.partition)], 0)
                id = self._new.ids.get(topic, "")
                position = replace(
                    position, topic=topic, topic_id=id, first_name="", incarnation=0, offset=offset, epoch=-1
                )
                self._last_places[position.source] = (offset << LINE_BITS) - 1
            positions.append(position)
        await Positions(self._target, self._new).commit(positions)

    async def _copy_state(self, deployment: bytes) -> None:
        shards, arrived = self._control.registry.shards, Control(self._target, self._new)
        arrived.deployment = deployment
        saved = Checkpoints(self._source, self._old, self._old, self._control, None)
        saving = Checkpoints(self._target, self._new, self._new, arrived, None)
        for slot in range(shards + 1):
            snapshot: ShardSnapshot | TotalsSnapshot | None
            if slot < shards:
                feed, snapshot = await saved.restore(slot, Checkpoint[ShardSnapshot])
                snapshot = snapshot or Shard(slot, self._control.trail).snapshot()
                snapshot.first_number += feed.offset
                snapshot.last_places |= self._last_places
            else:
                feed, snapshot = await saved.restore(slot, Checkpoint[TotalsSnapshot])
            moved = Feed.of(self._target, slot, shards)
            moved.assembler = feed.assembler
            await self._copy(feed.partition, moved.partition, feed.offset)
            if snapshot:
                await (await saving.save(moved, snapshot))

    def _shifted(self, boundary: Boundary) -> Boundary:
        inputs = {}
        for topic, extent in boundary.inputs.items():
            if topic in self._names:
                starts, ends = (
                    [offset - self._starts[Partition(topic, number)] for number, offset in enumerate(offsets)]
                    for offsets in (extent.starts, extent.ends)
                )
                topic, extent = self._names[topic], Extent(self._new.ids.get(self._names[topic], ""), starts, ends)
            inputs[topic] = extent
        return replace(boundary, inputs=inputs)

    async def _copy(self, source: Partition, target: Partition, offset: int | None = None) -> int:
        """Gives the first offset that it copied."""
        start, end = await self._old.bounds(source)
        first = offset = start if offset is None else offset
        while offset < end:
            values, offset, _ = (await self._old.fetch({source: offset}, 0, _COPY_BYTES))[source].values()
            await self._new.write({target: [(None, [value]) for _, value in values]})
        if (await self._new.bounds(target))[1] != end - first:
            raise LagwiseError(f"{target} did not take each record just once; move again, under another prefix")
        return first

    async def _write(self, name: str, records: list[Record]) -> None:
        await self._new.write({Partition(self._target.topic(name), 0): records})
