from contextlib import ExitStack

import pytest

from tests.support.endpoint import Endpoint, echo
from tests.support.referee import Referee


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted endpoint, and makes it the default for `openai/` models."""
    with ExitStack() as servers:

        def start(respond=echo):
            server = servers.enter_context(Endpoint(respond))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            return server

        yield start


@pytest.fixture
def referee(monkeypatch):
    with ExitStack() as servers:

        def start(**options):
            server = servers.enter_context(Referee(**options))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            return server

        yield start
