"""A connection to one broker, whose answers are read straight into one buffer each.

aiokafka opens it, with TLS and SASL, and encodes what it carries. Its own reading copies each byte four times.
Outside Faust's group, this is the only module that reads aiokafka's private fields.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.errors import KafkaConnectionError, SaslAuthenticationFailed

from .packing import joined
from .requests import InParts

_MOST_ANSWER_BYTES = 1 << 30
_PROGRESS_S = 0.5
_MOST_IDLE_S = 180  # Azure's load balancers drop a connection after 240 s, and tell neither end


class Connection(asyncio.BufferedProtocol):
    """For one request at a time. Close it after any failure."""

    def __init__(self, opened: Any) -> None:
        self._opened, self._transport, self._versions = opened, opened._writer.transport, opened._versions
        self._answer: asyncio.Future[memoryview] = asyncio.Future()
        self._used_at = time.monotonic()
        self._expect(4, is_size=True)
        self._transport.set_protocol(self)

    @classmethod
    async def open(cls, host: str, port: int, security: dict[str, Any]) -> Self:
        opened = _Opener(host, port, client_id="lagwise", **security)
        await opened.connect()
        if not opened.connected():
            raise KafkaConnectionError("the broker has closed the connection")
        return cls(opened)

    @property
    def usable(self) -> bool:
        return not self._transport.is_closing() and time.monotonic() - self._used_at < _MOST_IDLE_S

    async def send(self, request: Any, on_progress: Callable[[], object]) -> Any:
        """While a large request or answer is on its way, `on_progress` is told that it moves."""
        versioned = request.prepare(self._versions)
        body = versioned.parts() if isinstance(versioned, InParts) else [versioned.encode()]
        parts = [versioned.build_request_header(0, "lagwise").encode(), *body]
        self._answer, self._used_at = asyncio.Future(), time.monotonic()
        for part in joined([sum(map(len, parts)).to_bytes(4), *parts]):
            if not self._transport.is_closing():  # or asyncio logs each write
                self._transport.write(part)
        before = self._under_way
        while not (await asyncio.wait([self._answer], timeout=_PROGRESS_S))[0]:
            if before != (before := self._under_way):
                on_progress()
        answer = _Reader(self._answer.result())
        versioned.parse_response_header(answer)
        return versioned.RESPONSE_TYPE.decode(answer)

    def close(self) -> None:
        self._transport.abort()
        self._opened.close()

    def get_buffer(self, _: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, size: int) -> None:
        self._filled += size
        if self._filled < len(self._buffer):
            return
        if self._is_size and 0 < int.from_bytes(self._buffer) < _MOST_ANSWER_BYTES:
            self._expect(int.from_bytes(self._buffer), is_size=False)
        elif self._is_size or self._answer.done():
            self._expect(4, is_size=True)
            self._transport.abort()
        else:
            self._answer.set_result(self._buffer)
            self._expect(4, is_size=True)

    def connection_lost(self, error: Exception | None) -> None:
        if not self._answer.done():
            self._answer.set_result(memoryview(b""))

    @property
    def _under_way(self) -> tuple[int, int]:
        return self._transport.get_write_buffer_size(), self._filled

    def _expect(self, size: int, is_size: bool) -> None:
        self._buffer, self._filled, self._is_size = np.empty(size, np.uint8).data, 0, is_size


class _Opener(AIOKafkaConnection):  # type: ignore[misc]
    def close(self, *reasons: Any, **named: Any) -> Any:
        """asyncio keeps the cause of a hang-up in one more future, and would print it as never retrieved."""
        if self._protocol is not None:
            self._protocol._closed.add_done_callback(lambda closed: closed.cancelled() or closed.exception())
        return super().close(*reasons, **named)

    def authenticator_oauth(self) -> Any:
        return _TokenLogin(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


class _TokenLogin(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """A broker refuses a token with a challenge (RFC 7628, 3.2.2), which aiokafka takes for success."""
        if payload and b'"status"' in payload:
            raise SaslAuthenticationFailed
        return await super().step(payload)


class _Reader:
    """As BytesIO, but what is too long to be a name is not copied."""

    def __init__(self, answer: memoryview) -> None:
        if not answer:
            raise KafkaConnectionError("the broker closed the connection before it answered")
        self._rest = answer

    def read(self, size: int) -> bytes | memoryview:
        part, self._rest = self._rest[:size], self._rest[size:]
        return part if size >= 1 << 15 else bytes(part)
