"""The application of `lagwise serve`: its routes, who may call them, and its health."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry

from ..client.allocator import Allocator
from ..client.channel import UnwrittenError
from ..client.memory import GuardedStore
from ..client.remote import Problem
from ..pipeline.logs.disk.log import DiskError
from ..pipeline.model.errors import LagwiseError
from ..pipeline.model.posterior import Posterior
from ..pipeline.runtime.exposition import generate_latest
from ..pipeline.runtime.metrics import REGISTRY, Vitals, WorkerCollector
from .access import admit
from .console.routes import Console
from .desk import Desk
from .messages import MAX_BODY_BYTES, reply
from .ofrep import Ofrep
from .openapi import describe
from .oversight import Oversight
from .traffic import Traffic

_PUBLIC = ("/healthz", "/readyz", "/openapi.json")


class Api:
    def __init__(self, desk: Desk, token: str | None, store: GuardedStore | None = None) -> None:
        self._desk, self._token, pipeline = desk, token, desk.pipeline
        self._allocator = Allocator(store)
        self.traffic = Traffic(desk, self._allocator)
        self._metrics = CollectorRegistry()
        self._metrics.register(REGISTRY)
        self._metrics.register(WorkerCollector(pipeline.vitals if pipeline else self._vitals))

    def application(self, notice: str = "") -> web.Application:
        application = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        application.add_routes(
            [
                *self.traffic.routes(),
                *Oversight(self._desk).routes(),
                *Ofrep(self._allocator, self.traffic.allocate).routes(),
                web.get("/metrics", self._scrape),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
                web.get("/openapi.json", self._openapi),
            ]
        )
        Console(self._desk, self._token, notice).add_to(application)
        application.on_shutdown.append(self._end_waits)
        return application

    async def follow(self) -> None:
        """Keeps the posteriors up to date, until it is cancelled."""
        await self._desk.follow(self._adopt, self._cannot_read)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Admits the caller, and gives every failure the same form. The console has a guard of its own."""
        if request.path == "/" or request.path.startswith("/console/"):
            return await handler(request)
        try:
            if request.path not in _PUBLIC:
                admit(request, self._token)
            return await handler(request)
        except web.HTTPError as error:
            failure = reply(Problem(error.text or error.reason), error.status)
            failure.headers.update({key: value for key, value in error.headers.items() if key != "Content-Type"})
            return failure
        except UnwrittenError as error:
            return reply(Problem(f"{error}; send the events again"), 503)
        except LagwiseError as error:
            return reply(Problem(str(error)), 503 if isinstance(error, DiskError) else 400)

    def _adopt(self, latest: dict[str, Posterior]) -> None:
        self._allocator.adopt(latest)
        self._desk.feed.adopt(latest)

    def _cannot_read(self, trouble: str) -> None:
        self._allocator.cannot_read(trouble)
        self._desk.feed.trouble = trouble

    def _vitals(self) -> Vitals:
        return Vitals(0, 0, {}, 0, list(self._desk.posteriors().values()))

    async def _scrape(self, _: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, self._metrics)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, _: web.Request) -> web.Response:
        """Through an outage of Kafka a server can still allocate, and a restart would lose its weights."""
        return _status(self._desk.trouble if self._desk.pipeline else None)

    async def _readiness(self, _: web.Request) -> web.Response:
        return _status(
            "the posteriors have not been read yet; see /v1/stats" if self._allocator.plans is None else None
        )

    async def _openapi(self, _: web.Request) -> web.Response:
        return reply(describe())

    async def _end_waits(self, _: web.Application) -> None:
        self._desk.feed.release()


def _status(trouble: str | None) -> web.Response:
    return reply(Problem(trouble), 503) if trouble else reply({"status": "ok"})
