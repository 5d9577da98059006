import asyncio

import pytest

from evalray import Task, evaluate
from evalray.core.errors import UsageError
from evalray.sandbox.session import probe


def test_only_the_missing_commands_are_named(kind):
    asyncio.run(probe(kind, ["python", "cat"]))
    with pytest.raises(UsageError, match="has no command absent-a, absent-b, which"):
        asyncio.run(probe(kind, ["absent-a", "cat", "absent-b"]))


@pytest.mark.parametrize("back_end", ["bubblewrap", "docker", "podman"])
def test_a_missing_back_end_is_an_error(back_end, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=f"The {back_end} sandbox on .* is not installed"):
        asyncio.run(probe(back_end))


def test_forbidden_namespaces_are_explained(monkeypatch, tmp_path):
    (bwrap := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="bwrap: No permissions\nbwrap needs user namespaces"):
        asyncio.run(probe("bubblewrap"))


def test_a_missing_read_only_path_is_named(tmp_path):
    with pytest.raises(UsageError, match="absent, which does not exist"):
        asyncio.run(probe({"kind": "bubblewrap", "read_only": [str(tmp_path / "absent")]}))


def test_a_failed_probe_stops_the_run_before_any_model_call(engine, serve):
    endpoint = serve()
    task = Task(dataset=[{"input": str(n)} for n in range(50)], sandbox="local", requires=["absent-sdk"])
    with pytest.raises(UsageError, match="has no command absent-sdk"):
        evaluate(task, models="openai/m", engine=engine, out="run")
    assert not endpoint.requests
