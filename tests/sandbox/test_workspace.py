import os
import subprocess

import pytest

from evalray.core.errors import UsageError
from evalray.sandbox.base import PathError, SandboxError
from evalray.sandbox.workspace import Workspace
from tests.support.sandboxes import run_in, within


def files_of(kind, **metadata):
    return within(kind, lambda box: box.files(), Workspace.of(metadata))


@pytest.fixture
def repository(tmp_path):
    """Its file `version` holds 1 at the tag `one`, 2 on the default branch and 3 on the branch `next`."""
    (folder := tmp_path / "repository").mkdir()
    script = """
        git init -q -b main; git config user.name a; git config user.email a@example.com
        save() { printf $1 > version; git add version; git commit -qm $1; }
        save 1; git tag one; save 2; git checkout -qb next; save 3; git checkout -q main
    """
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True)
    return str(folder)


def test_files_go_over_the_folder_and_setup_comes_last(kind, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "a").write_text("folder ")
    (project / "b").write_text("folder")
    files = {"b": "files", "bin/c": {"base64": "AP8="}}
    found = files_of(kind, workspace=str(project), files=files, setup="cat a b > d; rm a")
    assert found == {"b": b"files", "bin/c": b"\0\xff", "d": b"folder files"}
    assert {each.name: each.read_text() for each in project.iterdir()} == {"a": "folder ", "b": "folder"}


def test_a_copy_is_writable_keeps_programs_and_follows_no_link(kind, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "run").write_text("#!/bin/sh\nstat -c '%a' run; readlink link")
    (project / "run").chmod(0o555)
    (project / "link").symlink_to("../outside")
    (tmp_path / "outside").write_text("private")
    assert run_in(kind, "./run", Workspace(folder=str(project))).stdout == "755\n../outside\n"


@pytest.mark.parametrize(("ref", "version"), [(None, b"2"), ("one", b"1"), ("next", b"3"), ("main~1", b"1")])
def test_a_clone_is_at_its_ref(kind, repository, ref, version):
    assert files_of(kind, workspace_git=repository, workspace_git_ref=ref) == {"version": version}


def test_a_clone_holds_nothing_later_than_its_ref(repository):
    """The next commit may be the answer."""
    commits = "git cat-file --batch-all-objects --batch-check | grep -c commit; git remote"
    assert run_in("local", commits, Workspace(git=repository, git_ref="one")).stdout == "1\n"


def test_a_missing_source_is_named(repository, tmp_path, cases_left):
    with pytest.raises(SandboxError, match="absent is not a folder on this node"):
        files_of("local", workspace=str(tmp_path / "absent"))
    with pytest.raises(SandboxError, match=r"Cloning .*absent failed"):
        files_of("local", workspace_git=str(tmp_path / "absent"))
    with pytest.raises(SandboxError, match="at absent failed"):
        files_of("local", workspace_git=repository, workspace_git_ref="absent")
    assert not cases_left()


def test_a_failed_setup_shows_its_output(kind, cases_left):
    with pytest.raises(SandboxError, match=r"setup failed with exit code 4\.\nno compiler"):
        files_of(kind, setup="echo no compiler >&2; exit 4")
    assert not cases_left()


def test_files_cannot_leave_the_workspace():
    with pytest.raises(PathError, match="outside the workspace"):
        files_of("local", files={"../stray": ""})


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"workspace": "a", "workspace_git": "b"}, "Remove one"),
        ({"workspace_git": "b", "workspace_git_ref": "--force"}, "not a git ref"),
        ({"files": ["a"]}, "cannot be a list"),
        ({"files": {"a": 1}}, "a: give the text"),
        ({"files": {"a": {"base64": "!!!"}}}, "a: give the text"),
    ],
)
def test_a_bad_workspace_is_explained(metadata, cause):
    with pytest.raises(UsageError, match=cause):
        Workspace.of(metadata)
