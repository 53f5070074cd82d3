"""Decodes what was fetched, each record under the settings of its time, and sorts it into messages by unit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np
from msgspec.structs import replace

from ..decode.decoder import Decoder, topic_sources
from ..decode.formats.json_lines import Records
from ..decode.rules import Decoded
from ..decode.schemas.framing import Headers, Schemas
from ..decode.schemas.registry import RegistryAwayError
from ..logs.log import Fetched, Log, Record, Unpacked
from ..model.catalog import Catalog
from ..model.clock import wall_clock_ms
from ..model.errors import LagwiseError
from ..model.events import Events
from .control import Control
from .messages import Gap, Piece, ShardMessage, Survey
from .metrics import EVENTS_READ, RECORDS_READ
from .positions import Cursor
from .rejections import Rejections

_ENOUGH_BYTES = 24 << 20  # held for sending
_MOST_PARTS = 32  # of one partition's fetch, so that others get their turn; what is left over is fetched again


@dataclass
class _Gathered:
    """What one source has given under one revision."""

    events: list[Events] = field(default_factory=list)
    ignored_goals: set[str] = field(default_factory=set)


class Shuffler:
    """Gathers what is read until it is shipped. It moves the cursors at once, so they run ahead of what is durable."""

    def __init__(self, log: Log, control: Control) -> None:
        self._log, self._control, self._rejections, self._schemas = log, control, Rejections(), Schemas()
        self._decoder, self._catalog = lru_cache(32)(self._make_decoder), lru_cache(8)(self._make_catalog)
        self._begin()

    def take(self, fetched: list[tuple[Cursor, Fetched]]) -> Iterator[bool]:
        """Yields whenever it holds so much that it must be sent."""
        for cursor, part in fetched:
            try:
                for unpacked in islice(_parts_of(part), _MOST_PARTS):
                    yield from self._take(cursor, unpacked)
            except RegistryAwayError as error:
                cursor.waiting = str(error)
            except LagwiseError as error:
                raise LagwiseError(f"{cursor.partition}: {error}") from None

    def shipment(self, survey: Survey | None) -> tuple[list[ShardMessage], list[Record]]:
        """Hands over a message for each shard, and the records for the `rejected` topic."""
        registry, rejected = self._control.registry, self._rejected
        empty = replace(ShardMessage.empty(registry.revision, wall_clock_ms()), survey=survey)
        messages = [replace(empty, pieces=[]) for _ in range(registry.shards)]
        messages[0].gaps = self.gaps
        for (_, source, revision), gathered in self._gathered.items():
            goals = sorted(gathered.ignored_goals)
            for message, own in zip(messages, Events.stack(gathered.events).split(len(messages)), strict=True):
                if (piece := Piece.of(source, revision, own, goals)).records:
                    message.pieces.append(piece)
        self._begin()
        return messages, rejected

    def _begin(self) -> None:
        self.gaps: list[Gap] = []
        # By cursor too, since a partition that is lost and regained meanwhile is read from an earlier place again.
        self._gathered: dict[tuple[Cursor, str, int], _Gathered] = defaultdict(_Gathered)
        self._rejected: list[Record] = []
        self._size = 0

    def _take(self, cursor: Cursor, unpacked: Unpacked) -> Iterator[bool]:
        for revision, decoded in self._decode(cursor, unpacked):
            self._gather(cursor, revision, decoded)
            if not decoded.events.dropped["again"].all():
                self._rejected += self._rejections.records(cursor, decoded, unpacked.too_large)
            if self._size > _ENOUGH_BYTES:
                yield True
        cursor.move(offset=unpacked.next_offset, epoch=unpacked.epoch)
        RECORDS_READ.labels(cursor.partition.topic).inc(len(unpacked.records.offset))

    def _gather(self, cursor: Cursor, revision: int, decoded: Decoded) -> None:
        if recount := cursor.position.recount:
            self._keep_to_recount(decoded, recount)
        gathered = self._gathered[cursor, cursor.source, recount or revision]
        gathered.events.append(decoded.events)
        gathered.ignored_goals |= decoded.ignored_goals
        self._size += decoded.events.nbytes

    def _decode(self, cursor: Cursor, unpacked: Unpacked) -> Iterator[tuple[int, Decoded]]:
        """Gives each batch with the revision that held when it was written."""
        offsets = unpacked.records.offset
        if cursor.recounted is not None:
            offsets = offsets[: offsets.searchsorted(cursor.recounted.stop)]
        cuts = offsets.searchsorted([span.offset for span in cursor.spans])
        for start, end in pairwise(sorted({0, *cuts.tolist(), len(offsets)})):
            revision = cursor.revision_at(int(offsets[start]))
            decoder = self._decoder(cursor.partition.topic, revision, cursor.position.recount)
            for batch in self._schemas.scan(decoder, *_rows(unpacked, slice(start, end))):
                decoded = decoder.decode(batch, now_ms := wall_clock_ms())
                cursor.pace.saw(decoded.events, now_ms)
                EVENTS_READ.labels(cursor.partition.topic).inc(len(batch))
                yield revision, decoded

    def _keep_to_recount(self, decoded: Decoded, recount: int) -> None:
        """Others have had these responses already; and what is dropped has been tallied, unless that starts afresh."""
        for records in (decoded.events.responses, decoded.events.dropped):
            np.maximum(records["first_experiment"], self._recounted(recount)[0], out=records["first_experiment"])
        earlier = max((one.revision for one in self._control.boundaries if one.revision < recount), default=0)
        if self._control.trail.at(recount).tallied_since <= earlier:
            decoded.events.dropped["again"], decoded.ignored_goals = True, set()

    def _recounted(self, recount: int) -> list[int]:
        return next(boundary.recounted for boundary in self._control.boundaries if boundary.revision == recount)

    def _make_decoder(self, topic: str, revision: int, recount: int) -> Decoder:
        registry = self._control.trail.at(recount or revision)
        sources = topic_sources(registry.fields, registry.topics, self._log.topic)
        return Decoder(sources[topic], self._catalog(revision, recount))

    def _make_catalog(self, revision: int, recount: int) -> Catalog:
        then = self._control.trail.at(revision)
        if not recount:
            return Catalog.of(then)
        registry, ids = self._control.trail.at(recount), self._recounted(recount)
        entries = {
            name: replace(one, state="running" if one.id in ids else "stopped")
            for name, one in registry.entries.items()
        }
        catalog = Catalog.of(replace(registry, entries=entries))
        # An allocation that named no experiment while there was only one is still that one's.
        first, *others = (entries[name].id for name in then.entries)
        return with_fields(catalog, sole=first) if first in ids and not others else catalog


def _parts_of(fetched: Fetched) -> Iterator[Unpacked]:
    """One that is too large takes long to inflate, so it is the last."""
    yield (unpacked := fetched.unpack())
    while unpacked.rest and not unpacked.too_large:
        yield (unpacked := unpacked.rest())


def _rows(unpacked: Unpacked, rows: slice) -> tuple[Records, Headers | None]:
    records = unpacked.records.part(rows)
    if (header := unpacked.header) is None:
        return records, None
    return records, lambda name: ((spans := header(name))[0][rows], spans[1][rows])
