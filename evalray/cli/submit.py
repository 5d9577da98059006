"""`evalray submit`."""

import click


@click.command()
def submit() -> None:
    """To be written."""
