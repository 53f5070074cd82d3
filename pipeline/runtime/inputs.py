"""The input partitions that one worker reads, and what it tells the shards of them."""

import logging
import time
from collections.abc import Iterator

from ..logs.log import Connection, Log, Partition
from .boundaries import Boundary, same_topic, spans_of
from .control import Control
from .messages import Clock, Survey
from .positions import Cursor, Positions
from .topics import INPUTS

_log = logging.getLogger("lagwise")
_LOOK_S = 3.0
_FOR_EVER_MS = 1 << 62
_Key = tuple[int, Partition]  # the revision of a recount's boundary, or 0 for reading onwards


class Inputs:
    """A worker reads the partitions whose numbers match its shards, modulo the number of shards."""

    def __init__(self, log: Log, connection: Connection, control: Control) -> None:
        self._log, self._connection, self._control = log, connection, control
        self._positions = Positions(log, connection)
        self._partitions: dict[str, int] = {}
        self._looked: object = None
        self._checked: set[str] = set()
        self.cursors: dict[_Key, Cursor] = {}

    async def look(self, shards: frozenset[int]) -> None:
        """Takes up new boundaries, the topics' partitions, and what this worker owns."""
        await self._control.mark_boundary()
        boundaries = self._control.boundaries
        if self._looked == (look := (shards, len(boundaries), time.monotonic() // _LOOK_S)):
            return
        topics = list(boundaries[-1].inputs) if boundaries else []
        found = await self._connection.partitions([*topics, self._log.topic("shards")])  # Faust may remake that one
        self._looked, self._partitions = look, {topic: found[topic] for topic in topics}
        for topic in (topic for topic in topics if not found[topic]):
            _log.warning("there is no topic %s; it will be read once there is", topic)
        if new := {topic for topic in topics if found[topic]} - self._checked:
            await self._connection.check_inputs(new)
            self._checked |= new
        wanted = [key for key in self._every_key() if key[1].number % self._control.registry.shards in shards]
        if set(wanted) != self.cursors.keys():
            await self.commit()
            await self._positions.load()
            self.cursors = {key: self.cursors.get(key) or await self._open(*key) for key in wanted}
        for cursor in self.cursors.values():
            cursor.spans = spans_of(boundaries, cursor.partition, cursor.position.topic_id)

    async def commit(self) -> None:
        await self._positions.commit(cursor.shipped for cursor in self.cursors.values() if cursor.shipped)

    def survey(self, now_ms: int) -> Survey:
        survey, window_ms = Survey(dict(self._partitions), {}, {}), self.shortest_window_ms
        for boundary in self._recounts():
            passes = {_name(boundary.revision, topic): len(extent.ends) for topic, extent in boundary.inputs.items()}
            survey.partitions |= passes
            survey.recounts |= {id: list(passes) for id in boundary.recounted}
        for (recount, (topic, number)), cursor in self.cursors.items():
            if cursor.recounted is None:
                watermark_ms = cursor.pace.watermark_ms(now_ms, window_ms)
                clock = Clock(watermark_ms, cursor.pace.read_ms, cursor.revision_at(cursor.offset), 1.0)
            elif cursor.left:  # it holds back no window of another experiment, but nothing may be forgotten meanwhile
                clock = Clock(_FOR_EVER_MS, 0, recount, _share_read(cursor.offset, cursor.recounted))
            else:
                clock = Clock(_FOR_EVER_MS, _FOR_EVER_MS, _FOR_EVER_MS, 1.0)
            survey.clocks.setdefault(_name(recount, topic), {})[number] = clock
        return survey

    @property
    def shortest_window_ms(self) -> int:
        return min((entry.experiment.window_ms for entry in self._control.registry.live), default=0)

    def _recounts(self) -> list[Boundary]:
        current = {entry.id for entry in self._control.registry.entries.values()}
        return [boundary for boundary in self._control.boundaries if current.intersection(boundary.recounted)]

    def _every_key(self) -> Iterator[_Key]:
        for topic, partitions in self._partitions.items():
            yield from ((0, Partition(topic, number)) for number in range(partitions))
        for boundary in self._recounts():
            for topic, extent in boundary.inputs.items():
                yield from ((boundary.revision, Partition(topic, number)) for number in range(len(extent.ends)))

    async def _open(self, recount: int, partition: Partition) -> Cursor:
        boundaries, (topic, number) = self._control.boundaries, partition
        id = self._connection.ids.get(topic, "")
        if recount:
            extent = next(boundary for boundary in boundaries if boundary.revision == recount).inputs[topic]
            cursor = self._positions.open(partition, recount, extent.starts[number])
            cursor.recounted, cursor.remade = range(extent.starts[number], extent.ends[number]), False
            if not (self._partitions.get(topic) and same_topic(extent.id, id)):  # reading onwards reports that loss
                cursor.move(offset=cursor.recounted.stop)
            return cursor
        # What a team's own topic had dropped when it became an input was before our time. From ours, it is a loss.
        first = next(boundary.inputs[topic] for boundary in boundaries if topic in boundary.inputs)
        theirs = topic not in map(self._log.topic, INPUTS) and first.end(number, id)
        offset = max(first.starts[number] if theirs else 0, spans_of(boundaries, partition, id)[0].offset)
        return self._positions.open(partition, 0, offset)


def _name(recount: int, topic: str) -> str:
    return f"recount {recount} of {topic}" if recount else topic


def _share_read(offset: int, offsets: range) -> float:
    return 100 * (offset - offsets.start) // len(offsets) / 100
