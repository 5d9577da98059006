import os
import tempfile
import uuid

import pytest

from tests.support.sandboxes import require_bubblewrap

CONTAINERS = os.environ.get("EVALRAY_TEST_CONTAINERS", "").split()


@pytest.fixture(params=["local", "bubblewrap", *CONTAINERS])
def kind(request):
    if request.param == "bubblewrap":
        require_bubblewrap()
    return request.param


@pytest.fixture(autouse=True)
def cases_left(monkeypatch, tmp_path_factory):
    """Gives the test a node of its own, with its own command slots. Lists the case folders on it."""
    folder = tmp_path_factory.mktemp("node")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: list(folder.glob("*/case-*"))


@pytest.fixture
def mark():
    return f"mark-{uuid.uuid4().hex}"
