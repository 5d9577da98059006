"""The viewer over real HTTP."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from evalray.cli.main import cli
from evalray.reports.html import routes
from evalray.reports.viewer import catalog, open_run
from evalray.reports.viewer.case_index import CaseIndex
from evalray.store.folder import Folder
from evalray.store.index import Index
from tests.store.launches import Launch, contents, numbered
from tests.support.viewing import running, viewing

ODD_NAME = "day 1/é 100% #?{x}/cases"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Odd cases score 1 and even ones 0. The task fails on c3."""
    runs = tmp_path_factory.mktemp("viewed") / "runs"
    Launch(cases=numbered(60), models={"m": "v1", "n": "v2"}, failing={"c3": "Boom"}, commit_rows=60).run(
        runs / "a"
    )
    shutil.copytree(runs / "a", runs / ODD_NAME)
    shutil.copytree(runs / "a", runs.parent / "private")
    return runs


@pytest.fixture(scope="module")
def viewer(runs):
    with viewing(runs) as viewer:
        yield viewer


def ids(page):
    return [row["id"] for row in page["rows"]]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(open_run, "PATIENCE_SECONDS", 600)


def test_every_page_is_served_and_nothing_is_written(runs, viewer):
    before = contents(runs)
    assert viewer.address == f"{viewer.url}/"
    assert f'href="{routes.run(ODD_NAME)}"' in viewer.get("/").text
    for name in ("a", ODD_NAME):
        page = routes.run(name)
        assert viewer.get(page).status == 200
        assert "Boom" in viewer.get(page + "part", part="causes").text
        assert viewer.json(page + "case", dataset=0, case="c5")["outcomes"][1]["output"] == "v2:q5"
    assert viewer.get("/runs/a").headers["Location"] == "/runs/a/"
    assert viewer.get("/compare", a="a", b=ODD_NAME).status == 200
    assert {viewer.get("/runs/a/", method=method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert contents(runs) == before


def test_cases_are_paged_filtered_and_searched(viewer):
    def cases(**query):
        return viewer.json("/runs/a/cases", **query)

    assert ids(cases())[:3] == ["c3", "c0", "c2"]
    last = cases(order="dataset", page=7)
    assert (last["page"], ids(last)) == (1, [f"c{n}" for n in range(50, 60)])
    assert last["counts"] == {"all": 60, "fail": 0, "flip": 0, "error": 1, "pass": 0}
    assert ids(cases(search="V2:q59 c59")) == ["c59"]
    assert ids(cases(search="v2:q59", cell=0)) == []
    assert ids(cases(search="') OR 1=1 -- $word0 (\\", key="'; --", value="'", evaluator="'")) == []


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/a/cases?page=-1", 400, "page: Input should be greater"),
        ("/runs/a/cases?cell=99999999999999999999", 400, "This run has no cell 99999999999999999999"),
        ("/runs/a/cases?search=" + "a+" * 40, 400, "at most 32 words"),
        ("/runs/a/case?dataset=x&case=c1", 400, "Name a case"),
        ("/runs/a/case?dataset=99999999999&case=c1", 404, 'no case "c1"'),
        ("/runs/a/case?case=%3Cb%3E", 404, 'no case "<b>"'),
        ("/runs/a/part?part=%3Cb%3E", 400, "<b>"),
        ("/runs/b/", 404, 'has no run "b"'),
        ("/runs/../private/", 404, "has no run"),
        ("/runs/a/%2E%2E%2F..%2Fprivate/cases", 404, "has no run"),
    ],
)
def test_a_bad_request_is_told_why_in_plain_text(viewer, path, status, words):
    response = viewer.get(path)
    assert (response.status, response.headers.get_content_type()) == (status, "text/plain")
    assert words in response.text
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_only_loopback_names_are_answered_and_no_other_site_may_fetch(viewer):
    def status(**headers):
        return viewer.get("/runs/a/cases", {name.replace("_", "-"): v for name, v in headers.items()}).status

    assert {status(Host=host) for host in ("localhost:9", "127.0.0.1", "[::1]:80")} == {200}
    foreign = ("evals.example", "localhost.example", "127.0.0.1.example:80", "localhost@evals.example", "")
    assert {status(Host=host) for host in foreign} == {403}
    assert status(Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="image") == 403
    assert status(Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document") == 200


def test_links_out_of_the_folder_are_refused_and_those_within_it_are_followed(runs):
    private = runs.parent / "private"
    for name in ("partly", "swapped", ".hidden"):
        shutil.copytree(private, f"runs/{name}")
    Path("runs/wholly").symlink_to(private)
    Path("runs/latest").symlink_to(".hidden")
    shutil.rmtree("runs/partly/outcomes")
    Path("runs/partly/outcomes").symlink_to(private / "outcomes")
    Path("link").symlink_to("runs")
    with viewing("link") as viewer:
        shutil.rmtree("runs/swapped")
        Path("runs/swapped").symlink_to(private)
        names = ("swapped", "wholly", "partly", "latest")
        assert [viewer.get(f"/runs/{name}/cases").status for name in names] == [403, 404, 403, 200]
        assert "wholly" not in viewer.get("/").text
    assert sum("wholly is not served: a link takes it out of" in note for note in viewer.notes) == 1


def test_one_run_is_opened_at_its_page(runs):
    with viewing(runs / "a") as viewer:
        assert viewer.address == f"{viewer.url}/runs/a/"
        assert viewer.get("/runs/a/").status == 200


def test_a_busy_port_and_a_missing_folder_are_named(runs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy = CliRunner().invoke(cli, ["view", str(runs), "--port", str(port)])
    missing = CliRunner().invoke(cli, ["view", "--port", "0"])
    assert (busy.exit_code, missing.exit_code) == (2, 2)
    assert f"Port {port} is in use" in busy.stderr
    assert "runs: there is no such folder" in missing.stderr


def test_slow_searches_hold_up_no_other_request(viewer, monkeypatch):
    started, released, page = threading.Event(), threading.Event(), CaseIndex.page

    def held(index, query):
        if query.search:
            started.set()
            released.wait()
        return page(index, query)

    monkeypatch.setattr(CaseIndex, "page", held)
    with ThreadPoolExecutor(20) as pool:
        try:
            searches = [pool.submit(viewer.json, "/runs/a/cases", search="c59") for _ in range(3)]
            started.wait()
            assert [viewer.get(path).status for path in ("/", "/runs/a/", "/runs/a/cases")] == [200] * 3
        finally:
            released.set()
    assert [ids(each.result()) for each in searches] == [["c59"]] * 3


@pytest.mark.slow
def test_a_running_run_keeps_one_index_and_its_pages_change_only_when_it_does(monkeypatch):
    indexes = set()
    monkeypatch.setattr("evalray.store.tables.Index", lambda folder: indexes.add(i := Index(folder)) or i)
    Path("runs").mkdir()
    with viewing("runs") as viewer:
        with running(Launch(cases=numbered(11), commit_rows=5), "runs/r") as advance:
            tags = {path: {"If-None-Match": viewer.get(path).headers["ETag"]} for path in ("/", "/runs/r/")}
            assert [viewer.get(*each).status for each in tags.items()] == [304, 304]
            assert viewer.json("/runs/r/cases")["rows"] == []
            for count in (5, 10):
                advance()
                assert [viewer.get(*each).status for each in tags.items()] == [200, 200]
                assert (viewer.json("/runs/r/cases")["counts"]["all"], len(indexes)) == (count, 1)
            advance()

        # The parts are merged away, and later the published files replaced, with no page drawn between.
        assert viewer.json("/runs/r/case", case="c2")["outcomes"][0]["output"] == "v1:q2"
        viewer.get("/runs/r/")
        viewer.json("/runs/r/cases")
        Launch(cases={"c99": "q", **numbered(3)}).run("runs/r")
        listed = viewer.json("/runs/r/cases", order="dataset")["rows"]
        assert [(row["id"], row["preview"]) for row in listed][:2] == [("c99", "q"), ("c0", "q0")]


def test_pages_and_cases_come_from_the_earlier_rows_while_a_refresh_is_slow(monkeypatch):
    released, refresh = threading.Event(), Index.refresh
    with running(Launch(cases=numbered(11), commit_rows=5), "runs/r") as advance, viewing("runs") as viewer:
        advance()
        tags = {path: {"If-None-Match": viewer.get(path).headers["ETag"]} for path in ("/", "/runs/r/")}
        advance()
        monkeypatch.setattr(open_run, "PATIENCE_SECONDS", 0)
        monkeypatch.setattr(Index, "refresh", lambda index: released.wait() and refresh(index))
        try:
            assert [viewer.get(*each).status for each in tags.items()] == [304, 304]
            assert viewer.get("/runs/r/").status == 200
            assert viewer.json("/runs/r/cases")["counts"]["all"] == 5
        finally:
            released.set()
        while viewer.get("/runs/r/", tags["/runs/r/"]).status == 304:
            pass
        assert viewer.json("/runs/r/cases")["counts"]["all"] == 10


def test_only_the_runs_last_read_stay_open(runs, monkeypatch):
    monkeypatch.setattr(catalog, "MOST_OPEN_ROWS", 300)
    served = catalog.Catalog(str(runs), print)
    first = served.run("a")
    assert (first.rows, served.run("a")) == (240, first)
    served.run(ODD_NAME)
    assert served.run("a") is not first


def test_a_damaged_run_says_so_beside_the_others(runs):
    for name in ("whole", "broken"):
        shutil.copytree(runs / "a", f"runs/{name}")
    Path("runs/broken/run.json").write_text("{")
    with viewing("runs") as viewer:
        listing = viewer.get("/").text
        assert "/runs/whole/" in listing
        assert "is not valid JSON" in listing
        assert "is not valid JSON" in viewer.get("/runs/broken/").text


@pytest.mark.slow
def test_runs_on_an_object_store_are_served_without_its_keys(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    home = s3.uri("viewed")
    Launch(commit_rows=8).run("made/done")
    Launch(commit_rows=8).run("made/going", finish=False)
    bucket = Folder(home)
    for path, data in contents(Path("made")).items():
        bucket.write_bytes(path, data)
    secret = s3.environment["AWS_SECRET_ACCESS_KEY"]
    with viewing(home.replace("://", f"://{s3.environment['AWS_ACCESS_KEY_ID']}:{secret}@")) as viewer:
        for name in ("done", "going"):
            assert ids(viewer.json(f"/runs/{name}/cases", search="v1:q7")) == ["c7"]
        pages = "".join(viewer.get(path).text for path in ("/", "/runs/done/", "/runs/going/", "/runs/none/"))
    assert f"{home}/going" in pages
    assert secret not in pages
