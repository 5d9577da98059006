"""The two promises to users of a release: their programs keep working, and their runs resume for free.

Each release has a folder here, named after its commit. Never rewrite what it holds.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalray import Run
from evalray.core.identity import PINNED
from evalray.evaluators.registry import EVALUATOR_TYPES
from evalray.fingerprint import objects
from evalray.fingerprint.walk import fingerprint
from tests.released import parts, programs, surface
from tests.support.projects import own_imports

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
REGRADED = {
    *(f"evaluator {name}" for name in ("rubric", "skill_invoked", "tool_called", "trajectory_match")),
    "task python_tests, scorer tests",
}
"""These have a new version too. `rubric` is the one judge among them: it now sees a whole conversation."""
READ_ANSWERS = {
    *("bleu", "choice", "chrf", "contains", "embedding_similarity", "equals", "exact", "f1", "json_equal"),
    *("json_schema", "math", "numeric", "regex", "rouge", "starts_with"),
}
"""These read answers better, so they score again, also as a task's scorer. None of them is a judge."""


def breaks(before, now):
    """What a caller of `before` could trip over. New parameters are fine if they have defaults.

    So is a flag or a parameter that was required and now is not.
    """
    if "*" not in before:
        return set(before) - set(now)
    if "required" not in now:
        before = [each for each in before if each != "required"]
    now = [name if (name := each.partition("=")[0]) in before else each for each in now]
    positional = before[: before.index("*")]
    moved = {each for each, there in zip(positional, now, strict=False) if each != there}
    required = {each for each in now if "=" not in each and not each.startswith("*")}
    return moved | (set(before) - set(now)) | (required - set(before))


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (["a", "b=1", "c=2", "*", "k=None", "new=3"], set()),
        (["a=0", "b=1", "*", "k=None"], set()),
        (["a", "b", "*", "k=None"], {"b", "b=1"}),
        (["a", "c=2", "b=1", "*", "k=None"], {"b=1"}),
        (["a", "b=2", "*", "k=None"], {"b=1"}),
        (["a", "b=1", "*", "k=None", "new"], {"new"}),
        (["a", "b=1", "*", "async"], {"k=None", "async"}),
    ],
)
def test_only_an_addition_with_a_default_is_no_break(now, broken):
    assert breaks(["a", "b=1", "*", "k=None"], now) == broken


@each_release
def test_every_released_name_signature_flag_and_key_is_still_there(release):
    released, now = json.loads((release / "surface.json").read_text()), surface.surface()

    assert released.keys() - now.keys() == set()
    assert {name: found for name, facts in released.items() if (found := breaks(facts, now[name]))} == {}


def test_released_modules_import_without_a_warning():
    imports = "; ".join(f"import evalray{name}" for name in surface.MODULES)

    done = subprocess.run([sys.executable, "-W", "error", "-c", imports], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")


@each_release
def test_our_own_parts_keep_their_fingerprints(release, monkeypatch):
    monkeypatch.setenv("EVALRAY_MODEL", parts.MODEL)
    released, now = json.loads((release / "parts.json").read_text()), parts.parts()

    read_anew = {name for name in released if name.split()[-1] in READ_ANSWERS}

    assert {name for name in released if fingerprint(now[name]) != released[name]} == REGRADED | read_anew


def test_each_private_name_in_a_fingerprint_is_pinned(monkeypatch):
    monkeypatch.setenv("EVALRAY_MODEL", parts.MODEL)
    seen, qualified_name = set(), objects.qualified_name

    def noting(module, name):
        if str(module).startswith("evalray"):
            seen.add((module, name.partition(".")[0]))
        return qualified_name(module, name)

    monkeypatch.setattr(objects, "qualified_name", noting)
    fingerprint(parts.parts())
    public = {name.rpartition(".")[2] for name in surface.surface()} | EVALUATOR_TYPES.keys()
    public.add("Arguments")  # A tool's schema, named by a string.

    assert seen & PINNED.keys()
    assert {each for each in seen - PINNED.keys() if each[1] not in public} == set()


@each_release
@pytest.mark.parametrize("program", programs.PROGRAMS)
def test_a_released_run_resumes_with_no_model_call(release, program, serve, tmp_path, monkeypatch):
    server = serve(programs.respond)
    out = shutil.copytree(release / "runs" / program, tmp_path / "out")
    before = stored(out)
    monkeypatch.chdir(shutil.copytree(programs.PROJECT, tmp_path / "project"))
    monkeypatch.setenv("EVALRAY_ENGINE", "inline")

    with own_imports(tmp_path):
        sys.path.insert(0, str(tmp_path / "project"))
        programs.start(program, out)

    assert server.requests == []
    assert stored(out) == before


def stored(out):
    run = Run.open(out)
    assert run.finished
    return {
        "outcomes": sorted(run.query("SELECT outcome_id, output FROM outcomes").to_pylist(), key=str),
        "scores": sorted(run.query("SELECT outcome_id, evaluator, value FROM scores").to_pylist(), key=str),
    }
