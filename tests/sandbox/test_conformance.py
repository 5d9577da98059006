"""What every back end does. EVALRAY_TEST_CONTAINERS="docker podman" adds those two."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from evalray.sandbox.base import ExecResult, PathError, SandboxError
from evalray.sandbox.scratch import sweep
from evalray.sandbox.session import current_sandbox, open_sandbox, probe
from evalray.sandbox.workspace import Workspace
from tests.support.runs import wait_until
from tests.support.sandboxes import alive, daemon, run_in, until, within


def test_a_script_gives_its_streams_and_exit_code(kind):
    assert run_in(kind, "echo out; echo err >&2; exit 3") == ExecResult(3, "out\n", "err\n")


def test_arguments_stay_text(kind):
    words = ["$HOME", "a b", "; exit 1", "*", "é"]
    assert run_in(kind, ["printf", "%s\n", *words]).stdout.splitlines() == words


def test_a_command_gets_its_input_folder_and_variables(kind):
    spec = {"kind": kind, "env": {"A": "spec", "B": "spec"}}
    result = run_in(
        spec,
        "cat - here; echo $A $B",
        Workspace({"sub/here": "2 "}),
        cwd="sub",
        input="1 ",
        env={"B": "call"},
    )
    assert result.stdout == "1 2 spec call\n"


def test_input_is_empty_unless_given_and_may_go_unread(kind):
    assert run_in(kind, "cat") == ExecResult(0, "", "")
    assert run_in(kind, "true", input=b"x" * (1 << 20)).ok


def test_python_is_there(kind):
    assert run_in(kind, ["python", "-c", "print(6 * 7)"]).stdout == "42\n"


@pytest.mark.parametrize(
    ("command", "code"),
    [(["no-such-program"], 127), ("kill -TERM $$", 143), ([], 126), ("a\0b", 126), ("#" * (1 << 20), 126)],
    ids=["missing", "signal", "empty", "nul", "long"],
)
def test_a_command_that_cannot_run_or_finish_gets_a_shell_s_code(kind, command, code):
    assert run_in(kind, command).returncode == code


def test_bytes_that_are_not_text_are_replaced(kind):
    assert run_in(kind, r"printf 'a\377b'").stdout == "a\ufffdb"


def test_long_output_keeps_both_ends(kind):
    result = run_in({"kind": kind, "max_output": 8}, "printf head; printf %0100d 0; printf tail")
    assert result == ExecResult(0, "head\n[100 bytes left out]\ntail", "", truncated=True)


def test_endless_output_is_stopped(kind):
    result = run_in({"kind": kind, "max_output": 100}, "yes")
    assert (result.ok, result.timed_out, result.truncated) == (False, False, True)
    assert "wrote too much" in result.stderr and len(result.stdout) < 200


def test_a_timeout_ends_the_command_and_leaves_the_sandbox_usable(kind, mark):
    async def scenario(box):
        result = await box.exec(f"trap '' TERM; echo begun; {daemon(mark)}; sleep 300", timeout=1.5)
        assert (result.timed_out, result.ok, result.stdout) == (True, False, "begun\n")
        assert not alive(mark)
        assert (await box.exec(["test", "-e", mark])).ok

    within(kind, scenario)


def test_files_pass_both_ways(kind):
    async def scenario(box):
        await box.write_file("a/b/in.bin", b"a much longer first version")
        await box.write_file(f"{box.root}/a/b/in.bin", b"\0\xff")
        await box.exec("cp a/b/in.bin out.bin; ln -s $PWD/out.bin link; mkdir .git; touch .git/HEAD")
        assert await box.read_file("a/../link") == b"\0\xff"
        assert await box.files() == {"a/b/in.bin": b"\0\xff", "out.bin": b"\0\xff"}

    within(kind, scenario)


def test_paths_cannot_leave_the_workspace(kind, tmp_path):
    (tmp_path / "mine").write_text("kept")

    async def scenario(box):
        await box.exec(f"ln -s {tmp_path} folder; ln -s {tmp_path}/mine file; ln -s .. up")
        for path in ("../mine", "a/../../mine", f"{tmp_path}/mine", "folder/mine", "file", "up/mine"):
            for attempt in (box.read_file(path), box.write_file(path, "lost"), box.exec("true", cwd=path)):
                with pytest.raises(PathError, match="outside the workspace"):
                    await attempt
        assert await box.files() == {}

    within(kind, scenario)
    assert (tmp_path / "mine").read_text() == "kept"


def test_what_is_no_usable_file_is_refused(kind):
    causes = {
        "absent": "No such file",
        "folder": "a directory",
        "pipe": "not a regular file",
        "loop": "too many symbolic links",
        "huge": "at most",
        "a\0b": "character",
    }

    async def scenario(box):
        await box.exec("mkdir folder; mkfifo pipe; ln -s loop loop; truncate -s 33M huge")
        for path, cause in causes.items():
            with pytest.raises(PathError, match=cause):
                await box.read_file(path)

    within(kind, scenario)


def test_each_case_has_its_own_workspace_and_temporary_folder(kind):
    async def case(name):
        async with open_sandbox(kind):
            await current_sandbox().exec(f"touch {name} ${{TMPDIR:-/tmp}}/{name}")
            return (await current_sandbox().exec("ls; cd ${TMPDIR:-/tmp}; ls [ab]")).stdout.split()

    async def both():
        return await asyncio.gather(case("a"), case("b"))

    assert asyncio.run(both()) == [["a", "a"], ["b", "b"]]


def test_a_spawned_process_converses(kind):
    async def scenario(box):
        process = await box.spawn(["cat"])
        process.stdin.write(b"hello\n")
        return await process.stdout.readline()

    assert within(kind, scenario) == b"hello\n"


def test_nothing_outlives_its_case(kind, mark, cases_left):
    async def scenario(box):
        await box.exec("mkdir -p locked/in; chmod 0 locked")
        await box.spawn(f"{daemon(mark)}; yes")
        await until(lambda: alive(mark))
        return box

    box = within(kind, scenario)
    assert not alive(mark) and not cases_left()
    with pytest.raises(SandboxError, match="closed"):
        asyncio.run(box.exec("true"))
    with pytest.raises(SandboxError, match="closed"):
        asyncio.run(box.write_file("late", ""))


def test_nothing_outlives_a_cancelled_case(kind, mark, cases_left):
    async def case():
        async with open_sandbox(kind) as box:
            await box.exec(f"{daemon(mark)}; sleep 300")

    async def main():
        running = asyncio.create_task(case())
        await until(lambda: alive(mark))
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())
    assert not alive(mark) and not cases_left()


HOLDER = """
import asyncio, sys
from evalray.sandbox.session import open_sandbox

async def main():
    async with open_sandbox(sys.argv[1]) as box:
        await box.exec(sys.argv[2])

asyncio.run(main())
"""


def test_nothing_outlives_a_killed_process_group(kind, mark, cases_left):
    command = [sys.executable, "-c", HOLDER, kind, f"{daemon(mark)}; sleep 300"]
    env = os.environ | {"TMPDIR": tempfile.gettempdir()}
    with subprocess.Popen(command, env=env, start_new_session=True) as holder:
        try:
            wait_until(lambda: alive(mark), 60)
            sweep()
            assert len(cases_left()) == 1
        finally:
            os.killpg(holder.pid, signal.SIGKILL)
    wait_until(lambda: not alive(mark), 30)
    asyncio.run(probe(kind))
    assert not cases_left()
