"""What requests and replies hold, beside the events, decisions and posteriors."""

import asyncio
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct

from ..pipeline.model.errors import LagwiseError

MAX_BODY_BYTES = 1 << 20
MAX_EVENT_BYTES = 800_000
MAX_EVENTS = 10_000  # in one request
PATIENCE_S = 30.0  # for a request's header, and again for its body

Message = TypeVar("Message")


class Question(Struct, forbid_unknown_fields=True):
    """Which arm does this unit get?"""

    experiment: str
    unit: str | int
    fallback: str | None = None
    previous: str | None = None
    candidates: dict[str, list[float]] | None = None
    segments: dict[str, str | int | float | bool | None] | None = None


class Refusal(Struct):
    """An event that was not written. `index` counts the request's events from 0."""

    index: int
    error: str


class Receipt(Struct):
    """The accepted events are durable."""

    accepted: int
    refused: list[Refusal]


def decode(body: Any, kind: type[Message]) -> Message:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise LagwiseError(f"{error!s:.200}".replace("`$.", "`")) from None


async def read_body(request: web.Request) -> bytes:
    try:
        if request.content.is_eof():  # it has all arrived, and a timer would add a tenth to a small request
            return await request.read()
        async with asyncio.timeout(PATIENCE_S):
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body did not arrive within {PATIENCE_S:g} s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise web.HTTPBadRequest(text="the body is cut short, or does not match its Content-Encoding") from None


def reply(message: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(message), status=status, content_type="application/json")
