"""Who may call the server: whoever has the token or, where there is none, programs on this machine."""

from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address

from aiohttp import web

from ..pipeline.model.errors import LagwiseError

SHORTEST_TOKEN = 16


def check_exposure(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise LagwiseError(f"serving on {host!r} needs a token: set LAGWISE_TOKEN (`openssl rand -hex 32` makes one)")
    if token is not None and not (len(token) >= SHORTEST_TOKEN and all("!" <= letter <= "~" for letter in token)):
        raise LagwiseError(f"LAGWISE_TOKEN must be {SHORTEST_TOKEN} or more ASCII characters, with no spaces")


def admit(request: web.Request, token: str | None) -> None:
    if token is not None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not given.isascii() or not compare_digest(given, token):
            raise web.HTTPUnauthorized(
                text="send the token, as `Authorization: Bearer TOKEN`", headers={"WWW-Authenticate": "Bearer"}
            )
    elif "Origin" in request.headers or not _names_loopback(request.host):
        # Any page that the user visits can reach loopback, directly or by pointing its own name there.
        raise web.HTTPForbidden(text="with no LAGWISE_TOKEN, only local programs may call, and no web page may")


@lru_cache(64)
def _names_loopback(authority: str) -> bool:
    return is_loopback(host_name(authority))


def host_name(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
