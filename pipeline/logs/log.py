"""What the pipeline needs of a log: topics of numbered partitions, each a sequence of records with rising offsets."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from ..model.errors import LagwiseError

if TYPE_CHECKING:
    from ..decode.formats.json_lines import Records
    from ..native.kernel import Array

Record = tuple[bytes | None, Sequence[bytes | memoryview]]  # a key, and a value in parts
MAX_FRAGMENT_BYTES = 899_900  # every log takes a value of this size, in any topic


class RemadeError(LagwiseError):
    """A topic was deleted and made again, so offsets that were read from it mean nothing now."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.number}"


class Topic(NamedTuple):
    """What a topic must keep. With no limit and no compaction, only `delete_before` takes records from it."""

    partitions: int
    compacted: bool = False  # only the last record of each key is needed
    retention_ms: int | None = None
    retention_bytes: int | None = None  # of each partition
    record_bytes: int | None = None  # the largest, where that passes MAX_FRAGMENT_BYTES


class Unpacked(NamedTuple):
    records: "Records"  # each with the time at which the log took it
    next_offset: int
    too_large: list[int]  # the offsets of batches that inflate past the limit; each stands as one empty record
    # Given a name, where in `records.data` the value of each record's last such header starts and ends, or -1.
    # None if no record has any header.
    header: "Callable[[bytes], tuple[Array, Array]] | None" = None
    epoch: int = -1  # of the leader that wrote its last batch
    rest: "Callable[[], Unpacked] | None" = None  # what is compressed is inflated a part at a time


class Values(NamedTuple):
    records: list[tuple[int, memoryview]]  # each one's offset and value
    next_offset: int
    epoch: int = -1  # of the leader that wrote the last


class Fetched(Protocol):
    """Some records of one partition, from the offset that was asked for."""

    @property
    def end(self) -> int:
        """The offset after the partition's last readable record; -1 if the one asked for is out of range."""

    @property
    def size(self) -> int:
        """In bytes; 0 if there is nothing to unpack, which need not mean that the end is reached."""

    @property
    def cut_at(self) -> int | None:
        """Set if the partition lost its records from this offset on, since those of the given epoch were read."""

    def unpack(self) -> Unpacked: ...

    def values(self) -> Values: ...


class Connection(Protocol):
    """For one task at a time. A write that is retried may land twice, so every reader must allow for that."""

    ids: dict[str, str]  # of the topics that it has met: they tell a topic from an earlier one of the same name
    answered_at: float  # `time.monotonic()` when the log last answered

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *_: object) -> None: ...

    async def create(self, topics: Mapping[str, Topic]) -> None:
        """Those that exist keep their partitions and records."""

    async def partitions(self, topics: Iterable[str]) -> dict[str, int]:
        """How many each topic has; 0 if there is no such topic. Raises RemadeError if one has a new id."""

    async def check_ids(self, topics: Iterable[str]) -> None:
        """Only raises, as `partitions` would."""

    async def check_inputs(self, topics: Iterable[str]) -> None:
        """Raises if one is set up to lose events, as a compacted topic is."""

    async def fetch(
        self,
        offsets: Mapping[Partition, int],
        wait_ms: int,
        most_bytes: int,
        epochs: Mapping[Partition, int] | None = None,
    ) -> Mapping[Partition, Fetched]:
        """Waits if none has anything new. A partition may be missing from the answer.

        `most_bytes` is for each partition, and gives way to a larger record. `epochs` are those last fetched.
        """

    def read(self, partition: Partition, offset: int | None) -> AsyncIterator[tuple[int, memoryview]]:
        """The offsets and values that a partition holds now, from `offset` or else from its start."""

    async def bounds(self, partition: Partition) -> tuple[int, int]:
        """The first offset that it holds, and the one after its last."""

    async def write(self, records: Mapping[Partition, Iterable[Record]]) -> dict[Partition, int]:
        """Returns once all are durable, in order within each partition, and gives the offset of each one's first."""

    async def delete_before(self, partition: Partition, offset: int) -> None:
        """It only saves space, so a log may refuse."""


class Log(Protocol):
    @property
    def prefix(self) -> str: ...

    def topic(self, name: str) -> str:
        """The full name of one of lagwise's own topics."""

    def connect(self, patience_s: float | None = None) -> Connection:
        """It waits out an outage for `patience_s`, or for ever. What waiting cannot mend raises LagwiseError."""

    async def share(self, shards: int, assigned: Callable[[frozenset[int]], object]) -> None:
        """Tells `assigned` which shards are this worker's, at each change. It returns if the worker must join again."""
