"""Asks a Schema Registry, by Confluent's REST API, for the schemas that records name."""

import math
import os
import ssl
import time
from base64 import b64encode
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

import msgspec
from msgspec import Struct

from ...model.checking import require
from ...model.errors import LagwiseError
from ...model.tls import tls_context

URL = "LAGWISE_SCHEMA_REGISTRY_URL"
_PATIENCE_S, _SLOW_S = 10, 2
_MOST_BYTES = 16 << 20
_MOST_REFERENCES = 1000
_NO_SUCH_SCHEMA = 40403


class RegistryAwayError(LagwiseError):
    """Waiting may mend it, so no record is rejected for it."""


class UnreadableError(ValueError):
    """The record is at fault, or its schema is."""


class Reference(Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(Struct):
    text: str = msgspec.field(name="schema")
    kind: str | None = msgspec.field(default=None, name="schemaType")  # Avro's is left out
    references: list[Reference] | None = None


class _Refusal(Struct):
    error_code: int = 0


class SchemaRegistry:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and "@" not in parts.netloc
        require(sound, f"{URL} must be http://HOST or https://HOST, with any login in _USERNAME and _PASSWORD")
        self._url, self._authorization = url.rstrip("/"), _authorization()
        self._tls = tls_context("LAGWISE_SCHEMA_REGISTRY", "KEY_PASSWORD") if parts.scheme == "https" else None
        self._away, self._ask_again_at = "", -math.inf

    @classmethod
    def locate(cls) -> "SchemaRegistry | None":
        return cls(url) if (url := os.environ.get(URL)) else None

    def schema(self, path: str) -> Schema:
        """`path` is `ids/ID` or `guids/GUID`."""
        return self._get(f"schemas/{path}")

    def referenced(self, schema: Schema) -> dict[str, Schema]:
        """All that it rests on, by name, each after those that it rests on in turn."""
        found: dict[str, Schema] = {}
        seen: set[str] = set()

        def visit(user: Schema) -> None:
            for reference in user.references or ():
                if reference.name not in seen:
                    seen.add(reference.name)
                    if len(seen) > _MOST_REFERENCES:
                        raise UnreadableError(f"its schema refers to more than {_MOST_REFERENCES} others")
                    # A subject that was deleted still describes the records that were written under it.
                    path = f"subjects/{quote(reference.subject, '')}/versions/{reference.version}?deleted=true"
                    visit(used := self._get(path))
                    found[reference.name] = used

        visit(schema)
        return found

    def _get(self, path: str) -> Schema:
        if (asked_at := time.monotonic()) < self._ask_again_at:
            raise RegistryAwayError(self._away)
        request = Request(f"{self._url}/{path}", headers={"Accept": "application/json, */*"})
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        where = f"the Schema Registry at {self._url}"
        try:
            try:
                with urlopen(request, timeout=_PATIENCE_S, context=self._tls) as answer:
                    return msgspec.json.decode(answer.read(_MOST_BYTES), type=Schema)
            except HTTPError as refusal:
                if refusal.code in (401, 403):
                    advice = "check LAGWISE_SCHEMA_REGISTRY_USERNAME and _PASSWORD, or _TOKEN"
                    raise LagwiseError(f"{where} refuses this login ({refusal.code}); {advice}") from None
                # Any other 404 may be a proxy's, or a wrong URL's, and says nothing about the record.
                if refusal.code == 404 and _error_code(refusal) == _NO_SUCH_SCHEMA:
                    raise UnreadableError(f"{where} has no {path}") from None
                raise
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
                raise LagwiseError(f"cannot trust {where}; check LAGWISE_SCHEMA_REGISTRY_CAFILE ({error})") from None
            self._away = f"{where} does not give {path} ({error!s:.200})"
            if time.monotonic() - asked_at > _SLOW_S:  # or each partition would wait as long, and hold up all others
                self._ask_again_at = time.monotonic() + _PATIENCE_S
            raise RegistryAwayError(self._away) from None


def _error_code(refusal: HTTPError) -> int:
    return msgspec.json.decode(refusal.read(_MOST_BYTES), type=_Refusal).error_code


def _setting(name: str) -> str | None:
    return os.environ.get(f"LAGWISE_SCHEMA_REGISTRY_{name}") or None


def _authorization() -> str | None:
    if token := _setting("TOKEN"):
        require(token.isascii() and token.isprintable(), "LAGWISE_SCHEMA_REGISTRY_TOKEN must be one line of ASCII")
        return f"Bearer {token}"
    if username := _setting("USERNAME"):
        return "Basic " + b64encode(os.fsencode(f"{username}:{_setting('PASSWORD') or ''}")).decode()
    return None
