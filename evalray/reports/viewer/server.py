"""Listens on loopback."""

import errno
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from evalray.core.errors import UsageError
from evalray.reports.html import routes
from evalray.reports.viewer.app import make_app
from evalray.reports.viewer.catalog import Catalog

HOST = "127.0.0.1"
_LAST_ANSWERS_SECONDS = 0.1


@asynccontextmanager
async def serving(location: str, port: int, note: Callable[[str], None]) -> AsyncIterator[str]:
    """Gives the address to open: the list of runs, or the run's page if `location` is just one run."""
    catalog = Catalog(location, note)
    runner = web.AppRunner(
        make_app(catalog), access_log=None, handler_cancellation=True, shutdown_timeout=_LAST_ANSWERS_SECONDS
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise UsageError(_refusal(port, error)) from None
        own = [name for name, folder in catalog.folders.items() if folder == catalog.root]
        path = routes.run(own[0]) if own and len(catalog.folders) == 1 else routes.RUNS
        yield f"http://{HOST}:{runner.addresses[0][1]}{path}"
    finally:
        await runner.cleanup()


def _refusal(port: int, error: OSError) -> str:
    way_out = "Choose another with --port, or any free one with --port 0."
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} is in use, perhaps by another evalray view. {way_out}"
    return f"Cannot listen on port {port}: {os.strerror(error.errno) if error.errno else error}. {way_out}"
