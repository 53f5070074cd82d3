"""A server's life, on Kafka or with a pipeline of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from ..client.link import FLUSH_S
from ..client.memory import GuardedStore, Store
from ..pipeline.logs.disk.log import DiskLog
from ..pipeline.logs.kafka.cluster import Cluster
from ..pipeline.logs.log import Log
from ..pipeline.model.config import Config
from ..pipeline.model.errors import LagwiseError
from ..pipeline.runtime.pipeline import Pipeline
from .app import Api
from .desk import Desk
from .messages import PATIENCE_S

_log = logging.getLogger("lagwise")
_FIRST_READ_S = 5.0


@asynccontextmanager
async def serving(
    log: Log, config: Config, host: str, port: int, token: str | None, store: Store | None = None, notice: str = ""
) -> AsyncIterator[Desk]:
    """Serves while the block runs. On any log but Kafka it runs the pipeline too, with `config`'s experiments."""
    pipeline = None if isinstance(log, Cluster) else Pipeline(log, config)
    desk = Desk(log, pipeline)
    api = Api(desk, token, None if store is None else GuardedStore(store, log.prefix))
    runner = web.AppRunner(api.application(notice), access_log=None, keepalive_timeout=PATIENCE_S)
    outbox = api.traffic.outbox
    try:
        async with asyncio.TaskGroup() as group, AsyncExitStack() as ending:  # whose steps run last to first
            ending.push_async_callback(desk.aclose)
            await runner.setup()
            listener = await _bind(runner, host, port)
            counting = pipeline.run() if pipeline else outbox.send(desk.write)
            for job in (_follow(api, pipeline), api.traffic.warm_up(), counting):
                ending.callback(group.create_task(job).cancel)
            if isinstance(log, DiskLog):
                ending.callback(group.create_task(log.keep_draining()).cancel)
            ending.callback(outbox.close)
            ending.push_async_callback(asyncio.to_thread, outbox.wait, FLUSH_S)
            ending.push_async_callback(runner.cleanup)
            ending.callback(listener.close)
            await _weights(desk, config, pipeline)
            await listener.start_serving()
            _log.info("serving at http://%s:%d", f"[{host}]" if ":" in host else host, port)
            yield desk
    except* LagwiseError as errors:
        raise errors.exceptions[0] from None


async def _follow(api: Api, pipeline: Pipeline | None) -> None:
    if pipeline:
        await pipeline.set_up.wait()
    await api.follow()


async def _weights(desk: Desk, config: Config, pipeline: Pipeline | None) -> None:
    """A caller that came sooner would be told that the experiments do not exist."""
    wanted = {experiment.name for experiment in config.experiments}
    while desk.feed.latest is None or wanted - desk.feed.latest.keys():
        await desk.feed.wait(_FIRST_READ_S)
        if pipeline is None:
            return


async def _bind(runner: web.AppRunner, host: str, port: int) -> asyncio.Server:
    """Long before it listens, so that a port that is taken is reported at once."""
    assert runner.server
    try:
        return await asyncio.get_running_loop().create_server(runner.server, host, port, start_serving=False)
    except OSError as error:
        raise LagwiseError(f"cannot serve on {host}:{port}; choose another --port or --host ({error})") from None
