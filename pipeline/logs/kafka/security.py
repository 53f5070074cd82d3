"""TLS and logins, from the environment. No message quotes a password or a token."""

import asyncio
import base64
import json
import os
import re
import time
from collections.abc import Callable
from functools import cache, partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider

from ...model.errors import LagwiseError
from ...model.tls import tls_context
from .protocol.diagnosis import TokenError

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_PRIVATE_URL = re.compile(r"https://[^\s@]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\S*)?")
_Token = tuple[str, float]  # with the seconds that it lasts


def security_options() -> dict[str, Any]:
    """Keyword arguments for an aiokafka connection. They may hold a password: never log them."""
    protocol = _choice("LAGWISE_SECURITY_PROTOCOL", _PROTOCOLS)
    options: dict[str, Any] = {"security_protocol": protocol}
    if protocol.endswith("SSL"):
        options["ssl_context"] = tls_context("LAGWISE_SSL", "PASSWORD")
    if protocol.startswith("SASL"):
        options |= _login(_choice("LAGWISE_SASL_MECHANISM", _MECHANISMS))
    return options


def _login(mechanism: str) -> dict[str, Any]:
    if mechanism == "AWS_MSK_IAM":
        tokens = _tokens(_signed_for_msk, _required("AWS_REGION"))
    elif mechanism != "OAUTHBEARER":
        user, password = _required("LAGWISE_SASL_USERNAME"), _required("LAGWISE_SASL_PASSWORD")
        return {"sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password}
    elif file := os.environ.get("LAGWISE_OAUTH_TOKEN_FILE"):
        tokens = _tokens(_read_from_file, file)
    elif _PRIVATE_URL.fullmatch(url := os.environ.get("LAGWISE_OAUTH_TOKEN_URL", "")):
        client = _required("LAGWISE_SASL_USERNAME"), _required("LAGWISE_SASL_PASSWORD")
        tokens = _tokens(_granted, url, *client, os.environ.get("LAGWISE_OAUTH_SCOPE", ""))
    else:
        raise LagwiseError("OAUTHBEARER needs LAGWISE_OAUTH_TOKEN_FILE, or an https:// LAGWISE_OAUTH_TOKEN_URL")
    tokens.extensions()  # a mistake should not wait for a broker
    return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A token serves every new connection for half of its life."""

    def __init__(self, obtain: Callable[[], _Token]) -> None:
        self._obtain, self._token, self._renew_at = obtain, "", 0.0

    async def token(self) -> str:
        if (now := time.time()) >= self._renew_at:
            self._token, lasts_s = await asyncio.get_running_loop().run_in_executor(None, self._obtain)
            self._renew_at = now + lasts_s / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        pairs = [pair.strip().partition("=") for pair in os.environ.get("LAGWISE_OAUTH_EXTENSIONS", "").split(",")]
        if any(name and not value for name, _, value in pairs):
            raise LagwiseError("LAGWISE_OAUTH_EXTENSIONS must have the form name=value,name=value")
        return {name: value for name, _, value in pairs if name}


@cache
def _tokens(obtain: Callable[..., _Token], *arguments: str) -> _Tokens:
    return _Tokens(partial(obtain, *arguments))


def _read_from_file(file: str) -> _Token:
    """At each login, since something else renews it."""
    try:
        return Path(file).read_text("utf-8-sig").strip(), 0
    except (OSError, UnicodeError) as error:
        raise TokenError(f"cannot read LAGWISE_OAUTH_TOKEN_FILE ({type(error).__name__})", True) from None


def _granted(url: str, client: str, secret: str, scope: str) -> _Token:
    """The client credentials grant (RFC 6749, 4.4)."""
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    request = Request(url, urlencode(form).encode(), {"Accept": "application/json"})
    login = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    request.add_unredirected_header("Authorization", f"Basic {login}")
    try:
        with urlopen(request, timeout=10) as response:
            grant = json.load(response)
        return str(grant["access_token"]), float(grant.get("expires_in", 60))
    except HTTPError as error:
        advice = "check LAGWISE_SASL_USERNAME, LAGWISE_SASL_PASSWORD and LAGWISE_OAUTH_SCOPE"
        lasting = error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code != HTTPStatus.TOO_MANY_REQUESTS
        raise TokenError(f"LAGWISE_OAUTH_TOKEN_URL answered {error.code}; {advice}", lasting) from None
    except (OSError, HTTPException) as error:
        raise TokenError(f"LAGWISE_OAUTH_TOKEN_URL does not answer ({error})", False) from None
    except (ValueError, KeyError, TypeError):
        raise TokenError("LAGWISE_OAUTH_TOKEN_URL answered with no access_token", True) from None


def _signed_for_msk(region: str) -> _Token:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise TokenError("AWS_MSK_IAM needs `pip install 'lagwise[aws]'`", True) from None
    try:
        token, expires_ms = generate_auth_token(region)
    except Exception as error:  # with no credentials it raises AttributeError, and botocore has its own kinds
        raise TokenError(f"found no AWS credentials to sign in with ({type(error).__name__})", True) from None
    return token, min(expires_ms / 1000 - time.time(), 120)  # the credentials behind it may run out sooner


def _choice(variable: str, choices: tuple[str, ...]) -> str:
    choice = (os.environ.get(variable) or choices[0]).upper()
    if choice not in choices:
        raise LagwiseError(f"{variable} must be one of {', '.join(choices)}")
    return choice


def _required(variable: str) -> str:
    if not os.environ.get(variable):
        raise LagwiseError(f"SASL needs {variable} to be set")
    if re.search(r"[\ud800-\udfff]", os.environ[variable]):
        raise LagwiseError(f"{variable} must be UTF-8")
    return os.environ[variable]
