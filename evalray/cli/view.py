"""`evalray view`"""

import click

from evalray.cli.exits import say
from evalray.core import heap

DEFAULT_PORT = 7576


@click.command()
@click.argument("location", metavar="[FOLDER_OR_URI]", default="runs")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="N",
    help=f"Listen on this port of 127.0.0.1, or with 0 on any free one. Default: {DEFAULT_PORT}.",
)
def view(location: str, port: int) -> None:
    """Browse a run, or a folder of runs, in the browser. Default: runs."""
    import asyncio

    from evalray.reports.viewer.server import serving

    heap.settle()

    async def serve() -> None:
        async with serving(location, port, say) as address:
            click.echo(address)
            say("Open this address in a browser. Press Ctrl-C to stop.")
            await asyncio.Event().wait()

    asyncio.run(serve())
