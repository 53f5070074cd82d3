"""A worker's process: it runs the pipeline and serves its health, until it is told to stop."""

import asyncio
import logging
import tempfile
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from ..logs.log import Log
from ..model.config import Config
from ..model.errors import LagwiseError
from .exposition import generate_latest
from .heap import reuse_buffers
from .metrics import REGISTRY, WorkerCollector
from .pipeline import Pipeline
from .signals import until_signalled

_log = logging.getLogger("lagwise")


async def work(log: Log, config: Config, state_directory: Path, shards: int | None, host: str, port: int) -> None:
    _check_writable(state_directory)
    reuse_buffers()
    pipeline = Pipeline(log, config, shards, state_directory)
    REGISTRY.register(WorkerCollector(pipeline.vitals))
    # The keep-alive also times out a request whose header never ends.
    server = web.AppRunner(_site(pipeline), access_log=None, shutdown_timeout=1, keepalive_timeout=30)
    await server.setup()
    try:
        await web.TCPSite(server, host, port).start()
    except OSError as error:
        raise LagwiseError(f"cannot serve on {host}:{port}; choose another --port or --host ({error})") from None
    try:
        _log.info("serving /metrics, /healthz and /readyz on %s:%d", host, port)
        await until_signalled(pipeline.run())
        _log.info("stopped")
    finally:
        await server.cleanup()


def _site(pipeline: Pipeline) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def healthz(_: web.Request) -> web.Response:
        return _answer(pipeline.trouble())

    async def readyz(_: web.Request) -> web.Response:
        return _answer(pipeline.trouble() or (None if pipeline.ready else "joining the group"))

    site = web.Application()
    site.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return site


def _check_writable(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise LagwiseError(f"cannot write in {directory} ({error.strerror}); choose another --state-dir") from None


def _answer(trouble: str | None) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")
