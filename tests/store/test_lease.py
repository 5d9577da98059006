import errno
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from evalray.core.errors import StoreError, UsageError
from evalray.store import lease
from evalray.store.folder import Folder
from evalray.store.writer import RunWriter
from tests.store.launches import ROOT, Launch, contents, stored
from tests.support.runs import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.2)


@pytest.fixture
def silent(monkeypatch, quick):
    """Writers do not beat, as if each were suspended."""
    monkeypatch.setattr(lease.Lease, "_beat", lambda self, on_beat: None)


def write_foreign_lease(path, renewed):
    holder = {"host": "elsewhere", "pid": 4242, "pid_space": "", "renewed": renewed}
    Folder(path).write_bytes(f"lease/{'a' * 32}/holder.json", json.dumps(holder).encode())


def test_a_second_live_writer_is_refused_by_host_and_pid(tmp_path):
    with RunWriter(Folder(tmp_path), print) as first:
        with pytest.raises(UsageError, match=f"process {os.getpid()} on {socket.gethostname()}"):
            Launch().run(tmp_path)
        Launch().begin(first)
        assert not first.lost
    assert len(Launch().run(tmp_path).ran) == 8


def test_a_killed_writer_on_this_host_is_replaced_without_a_wait(tmp_path):
    script = (
        "import os, sys; from tests.store.launches import *\n"
        "Launch().begin(RunWriter(Folder(sys.argv[1]), print).__enter__()); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == -9
    assert list(tmp_path.glob("lease/*/holder.json"))
    resumed = Launch().run(tmp_path)
    assert (resumed.notes, len(resumed.ran)) == ([], 8)


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
def test_a_silent_writer_elsewhere_is_waited_out_whatever_its_clock_says(tmp_path, quick, skew):
    write_foreign_lease(tmp_path, time.time() + skew)
    resumed = Launch().run(tmp_path)
    assert ["process 4242 on elsewhere" in note for note in resumed.notes] == [True]
    assert len(resumed.ran) == 8


def test_a_beating_writer_elsewhere_is_refused_though_its_clock_is_behind(tmp_path):
    write_foreign_lease(tmp_path, renewed=1)
    writer = RunWriter(Folder(tmp_path), lambda note: write_foreign_lease(tmp_path, renewed=2))
    with pytest.raises(UsageError, match="process 4242 on elsewhere"):
        writer.__enter__()
    assert list(contents(tmp_path)) == [f"lease/{'a' * 32}/holder.json"]


def test_of_writers_that_start_together_exactly_one_wins(tmp_path):
    start, winners, refusals = threading.Barrier(4), [], []

    def contend():
        start.wait()
        try:
            winners.append(held.enter_context(RunWriter(Folder(tmp_path), print)))
        except UsageError as error:
            refusals.append(error)

    with ExitStack() as held:
        threads = [threading.Thread(target=contend) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (len(winners), len(refusals)) == (1, 3)


def test_a_claim_that_has_no_name_yet_is_given_time(tmp_path):
    (tmp_path / "lease" / ("a" * 32)).mkdir(parents=True)
    naming = threading.Timer(
        0.1, lambda: Folder(tmp_path).write_bytes(f"lease/{'a' * 32}/holder.json", lease._signature())
    )
    naming.start()
    with pytest.raises(UsageError, match=f"process {os.getpid()}"):
        RunWriter(Folder(tmp_path), print).__enter__()
    naming.join()


def test_a_claim_that_never_gets_a_name_is_removed(tmp_path, quick):
    abandoned = tmp_path / "lease" / ("a" * 32)
    abandoned.mkdir(parents=True)
    with RunWriter(Folder(tmp_path), print):
        assert not abandoned.exists()


def test_the_heartbeat_saves_spending_and_notices_a_takeover(tmp_path, quick):
    with RunWriter(Folder(tmp_path), print) as writer:
        Launch().begin(writer)
        writer.record_spending(77, 0.0)
        while json.loads((tmp_path / "run.json").read_text())["spent_tokens"] != 77:
            time.sleep(0.01)
        next((tmp_path / "lease").iterdir()).rename(tmp_path / "lease/taken")
        while not writer.lost:
            time.sleep(0.01)
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "running"


@pytest.mark.parametrize("checked_just_before", [False, True])
def test_a_writer_that_wakes_after_a_takeover_damages_nothing(tmp_path, silent, checked_just_before):
    sleeper = Launch()
    with RunWriter(Folder(tmp_path), print) as stale:
        sleeper.begin(stale)
        sleeper.do_tasks(stale, stale.pending().tasks)
        time.sleep(lease.BEAT_SECONDS)
        Launch(models={"m": "v2"}).run(tmp_path)
        before = contents(tmp_path)
        if checked_just_before:
            stale._lease.check = lambda: None
        for step in (lambda: stale.finish(prune=True), lambda: stale.begin([])):
            with pytest.raises(StoreError):
                step()
        stale.abandon("Too late.")
        assert stale.lost or checked_just_before

    assert contents(tmp_path) == before
    assert stored(tmp_path / "outcomes", "cell_fingerprint") == [("v2",)] * 8


def test_a_writer_stops_relying_on_its_lease_before_a_successor_can_take_it(tmp_path, silent, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)  # As it seems to a successor whose clock is ahead.
    with RunWriter(Folder(tmp_path), print) as stale:
        time.sleep(lease.BEAT_SECONDS)
        with RunWriter(Folder(tmp_path), print):
            assert stale.held_for == 0


@pytest.mark.parametrize(("number", "is_final"), [(errno.ECONNREFUSED, False), (errno.ENOSPC, True)])
def test_renewal_outlasts_an_outage_and_says_when_it_cannot(tmp_path, quick, monkeypatch, number, is_final):
    def fail(self, path, *_, **__):
        with self._errors("write", path):
            raise OSError(number, "")

    with RunWriter(Folder(tmp_path), print) as writer:
        with monkeypatch.context() as outage:
            outage.setattr(Folder, "write_bytes", fail)
            wait_until(lambda: writer.renewal_failure and not writer.held_for)
            assert os.strerror(number) in writer.renewal_failure
            assert bool(writer.must_stop) == is_final
        wait_until(lambda: writer.held_for and not writer.renewal_failure)
        assert not writer.must_stop
