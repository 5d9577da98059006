import gc
import os
import re
import signal
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from evalray.models.providers.services import VARIABLES
from evalray.tracing import bucket
from tests.support.endpoint import Endpoint, echo
from tests.support.parts import require
from tests.support.referee import Referee

ENGINE_CONTRACTS = re.compile(r"tests/(released/|engine/(?!test_(trial|reads|patches|printing)))")
# The slow tests of these files take minutes. Started last, they would leave the other processes idle.
LONGEST = (
    "tests/cluster/test_ray_jobs.py",
    "tests/engine/test_nodes.py",
    "tests/compat/lm_eval/",
    "tests/compat/inspect/",
    "tests/models/local/",
    "tests/engine/",
    "tests/test_install.py",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def clear_settings(monkeypatch):
    for name in list(os.environ):
        leaks = name.startswith(("EVALRAY_", "OPENAI_")) or name in (*VARIABLES, "RAY_ADDRESS")
        if leaks and name != "EVALRAY_TEST_DATA":
            monkeypatch.delenv(name)


def pytest_configure(config):
    gc.set_threshold(100_000)
    # A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Otherwise an AWS client asks a cloud's metadata address for its region and keys.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # Ray Data warns about its own defaults.
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning:ray.data.context")
    # Tests change folder, so a relative path has to be settled first.
    if folder := os.environ.get("EVALRAY_TEST_DATA"):
        os.environ["EVALRAY_TEST_DATA"] = os.path.abspath(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The engine's contracts on Ray are in `make test`. Each feature's own trial there is in the rest."""
    for item in items:
        engine = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
        on_ray = engine == "ray" or "ray_cluster" in item.fixturenames
        if on_ray and not ENGINE_CONTRACTS.match(item.nodeid):
            item.add_marker("slow")
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in LONGEST])


def pytest_collection_finish():
    """The tests import millions of objects, which each full collection would walk again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_settings_and_folder(monkeypatch, tmp_path):
    """The developer's keys and settings stay out of a test, and its `runs/` stays out of the checkout."""
    clear_settings(monkeypatch)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_telemetry():
    """An earlier test's telemetry object would otherwise take this test's spans until it was freed."""
    bucket.listeners.clear()
    bucket.chosen_bucket.set(bucket._OVER)


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    """One embedded cluster for the whole session. Its workers keep the settings it started with."""
    from evalray.engine.ray.cluster import connect

    with pytest.MonkeyPatch.context() as monkeypatch:
        clear_settings(monkeypatch)
        monkeypatch.chdir(tmp_path_factory.mktemp("workers"))
        return connect()


@pytest.fixture(params=["inline", "ray"])
def engine(request):
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
    return request.param


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("EVALRAY_TEST_DATA", "")
    require(os.path.isdir(folder), "EVALRAY_TEST_DATA does not name the folder of test data")
    return Path(folder)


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


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """One S3 server for the whole session. A client needs `s3.environment`."""
    from tests.support.s3 import S3

    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    from tests.support.emulators import Gcs

    with Gcs(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    from tests.support.emulators import Azure

    with Azure(tmp_path_factory.mktemp("azure")) as server:
        yield server


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Writes modules under the current folder. They are forgotten before each write, and after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if str(tmp_path) in f"{names.get('__file__')} {names.get('__spec__')}":
                del sys.modules[name]

    def write(files):
        forget()
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Python tells that a file has changed by its size and time, and the time may be the same.
            padding = "\n" * (path.stat().st_size + 1) if path.exists() else ""
            path.write_text(textwrap.dedent(text) + padding)

    yield write
    forget()
