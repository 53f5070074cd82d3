"""The requests, and versions of them, that aiokafka lacks. Fields are as in Kafka's protocol guide."""

from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.produce import ProduceRequest_v3, ProduceRequest_v7
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
    TaggedFields,
)

from .packing import Parts


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


def _fields(*types: object) -> Any:
    return Schema(*((str(at), kind) for at, kind in enumerate(types)))


def _compact_rows(*types: object) -> Any:
    return CompactArray(_fields(*types, TaggedFields))


def _rows(*types: object) -> Any:
    return Array(_fields(*types))


_NO_ID, _NAME, _TEXT, _NODES = bytes(16), String("utf-8"), CompactString("utf-8"), CompactArray(Int32)
_PARTITIONS = _compact_rows(Int16, Int32, Int32, Int32, _NODES, _NODES, _NODES)
TOPIC_RESOURCE = 2


class _MetadataAnswer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _compact_rows(Int32, _TEXT, Int32, _TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _compact_rows(Int16, _TEXT, _Uuid, Boolean, _PARTITIONS, Int32)),
    )


class _MetadataV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _MetadataAnswer
    SCHEMA = _fields(_compact_rows(_Uuid, _TEXT), Boolean, Boolean, Boolean, TaggedFields)


class TopicMetadata(NamedTuple):
    error: int
    name: str
    id: str  # empty from a broker older than Kafka 2.8
    leaders: dict[int, int]  # by partition; -1 where it has none


class Metadata(Request[MetadataRequest_v4 | _MetadataV10]):  # type: ignore[misc]
    """With topics' ids, which tell a topic from an earlier one of its name. It never has a topic created."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is MetadataRequest_v4:
            return version(self._topics, False)
        return version([(_NO_ID, topic, {}) for topic in self._topics], False, False, False, {})

    @staticmethod
    def topics_of(answer: Any) -> list[TopicMetadata]:
        rows = answer.topics
        if not isinstance(answer, _MetadataAnswer):
            rows = [(*row[:2], _NO_ID, *row[2:]) for row in rows]
        return [
            TopicMetadata(error, name, "" if id == _NO_ID else id.hex(), {row[1]: row[2] for row in partitions})
            for error, name, id, _, partitions, *_ in rows
        ]


class InParts:
    """aiokafka's own encoding copies each batch six times."""

    def parts(self: Any) -> Parts:
        parts: Parts = [
            _NAME.encode(None),
            Int16.encode(self.required_acks),
            *map(Int32.encode, (self.timeout, len(self.topics))),
        ]
        for topic, batches in self.topics:
            parts += _NAME.encode(topic), Int32.encode(len(batches))
            for partition, batch in batches:
                parts += Int32.encode(partition), Int32.encode(sum(map(len, batch))), *batch
        return parts


class _ProduceV3(InParts, ProduceRequest_v3):  # type: ignore[misc]
    """The first that takes batches of format 2."""


class _ProduceV7(InParts, ProduceRequest_v7):  # type: ignore[misc]
    """The first that takes zstd."""


class Produce(Request[_ProduceV3 | _ProduceV7]):  # type: ignore[misc]
    """It is answered once every replica that is in sync has the batches."""

    API_KEY = 0

    def __init__(self, topics: list[tuple[str, list[tuple[int, Parts]]]], timeout_ms: int) -> None:
        self._topics, self._timeout_ms = topics, timeout_ms

    def build(self, version: Any) -> Any:
        return version(None, -1, self._timeout_ms, self._topics)


class _EpochEndAnswer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 2
    SCHEMA = Schema(("throttle_time_ms", Int32), ("rows", _rows(_NAME, _rows(Int16, Int32, Int32, Int64))))

    @property
    def topics(self) -> list[Any]:
        """With the partition before the error, as in other answers; then the epoch, and the offset where it ends."""
        return [(topic, [(number, error, *end) for error, number, *end in parts]) for topic, parts in self.rows]


class _EpochEndV2(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 2, _EpochEndAnswer
    SCHEMA = _fields(_rows(_NAME, _rows(Int32, Int32, Int32)))


class OffsetForLeaderEpoch(Request[_EpochEndV2]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, topics: list[tuple[str, list[tuple[int, int]]]]) -> None:
        self._topics = [(topic, [(number, -1, epoch) for number, epoch in parts]) for topic, parts in topics]

    def build(self, version: Any) -> Any:
        return version(self._topics)


class _AlterAnswer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 44, 0
    SCHEMA = Schema(("throttle_time_ms", Int32), ("resources", _rows(Int16, _NAME, Int8, _NAME)))


class _AlterV0(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 44, 0, _AlterAnswer
    SCHEMA = _fields(_rows(Int8, _NAME, _rows(_NAME, Int8, _NAME)), Boolean)


class IncrementalAlterConfigs(Request[_AlterV0]):  # type: ignore[misc]
    """Sets some of a topic's settings, and leaves the rest."""

    API_KEY = 44

    def __init__(self, topic: str, settings: dict[str, str]) -> None:
        self._resources = [(TOPIC_RESOURCE, topic, [(key, 0, value) for key, value in settings.items()])]

    def build(self, version: Any) -> Any:
        return version(self._resources, False)
