"""Installs evalray outside the checkout, with no index: its dependencies come from this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from tests.support.parts import require

pytestmark = pytest.mark.slow


def call(*words, folder="."):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sdist():
    call(
        sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", Path("dist").absolute(), folder=ROOT
    )
    return next(Path("dist").glob("*.tar.gz"))


def wheel():
    call(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").absolute(), folder=ROOT
    )
    built = next(Path("dist").glob("*.whl"))
    with zipfile.ZipFile(built) as archive:
        assert {name.partition("/")[0].partition("-")[0] for name in archive.namelist()} == {"evalray"}
    return built


def git_url():
    require(shutil.which("git") and (ROOT / ".git").exists(), "needs git and a clone")
    return f"git+{ROOT.as_uri()}"


def data_files(package):
    """Templates, scripts, styles, schemas and the starter project, which no import would miss."""
    return {
        Path(folder, name).relative_to(package)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if not name.endswith(".py") and "__pycache__" not in folder
    }


@pytest.mark.parametrize("source", [wheel, sdist, git_url])
def test_an_installed_copy_runs_a_job_and_has_every_data_file(source, tmp_path, serve, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It may name the checkout.
    venv.create("env", symlinks=True)
    python, evalray = tmp_path / "env/bin/python", tmp_path / "env/bin/evalray"
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    # A folder named in a .pth file has its own .pth files ignored, and with them the editable evalray.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    call(python, "-m", "pip", "install", "--ignore-installed", *offline, source())
    assert call(python, "-c", "import evalray; print(evalray.__file__)").startswith(str(packages))

    serve(lambda request: "42")
    call(evalray, "init", "project")
    ran = call(evalray, "run", "starter", "--inline", "--out", "out", "--format", "json", folder="project")
    assert [(entry["scored"], entry["mean"]) for entry in json.loads(ran)["summary"]] == [(8, 1 / 8)] * 2
    assert "<svg" in call(evalray, "report", "out", "--format", "html", folder="project")
    assert "kind: RayJob" in call(evalray, "k8s", "jobs/starter.yaml", "--out", "s3://b/r", folder="project")
    schemas = {path.name for path in packages.glob("evalray/config/schemas/*")}
    assert schemas == {"job.json", "redteam.json", "task.json"}
    assert data_files(packages / "evalray") == data_files(ROOT / "evalray")
