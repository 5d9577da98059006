import re

import pytest

from evalray.core.errors import UsageError
from evalray.store.folder import Folder
from evalray.store.index import RowsMoved
from evalray.store.schema import SCHEMAS
from evalray.store.summary import SUMMARY
from evalray.store.tables import Tables
from tests.store.launches import ROOT, Launch, contents, numbered

pytestmark = pytest.mark.slow


def rows(tables, name, *columns):
    return sorted(tuple(row.values()) for row in tables.read(name, columns).to_pylist())


@pytest.mark.parametrize("finished", [False, True])
def test_only_current_rows_are_read_and_the_folder_is_untouched(tmp_path, finished):
    Launch().run(tmp_path)
    Launch(cases=numbered(2)).run(tmp_path)
    Launch(cases={**numbered(4), "c1": "edited"}).run(tmp_path, finish=finished)
    before = contents(tmp_path)
    tables = Tables(Folder(tmp_path))

    outputs = [("v1:edited", "c1"), ("v1:q0", "c0"), ("v1:q2", "c2"), ("v1:q3", "c3")]
    assert rows(tables, "outcomes", "output", "case_id") == outputs
    with tables.connect() as db:
        joined = "outcomes JOIN scores USING (outcome_id) JOIN spans USING (outcome_id)"
        for _ in range(2):
            assert db.sql(f"SELECT count(*), avg(value) FROM {joined}").fetchall() == [(8, 0.5)]
        assert db.sql("SELECT count(*) FROM scores a, scores b WHERE a.value = 1").fetchall() == [(8,)]
    assert contents(tmp_path) == before


def test_a_reader_follows_rows_that_a_writer_moves_under_it(tmp_path):
    backwards = dict(reversed(numbered(8).items()))
    Launch(cases=numbered(4)).run(tmp_path, finish=False)
    Launch(cases=backwards).run(tmp_path, finish=False)
    tables = Tables(Folder(tmp_path))
    batches = tables.batches("outcomes", ["case_id", "position"])
    read = next(batches).to_pylist()
    Launch().run(tmp_path)
    read += [row for batch in batches for row in batch.to_pylist()]

    assert sorted((row["case_id"], row["position"]) for row in read) == [(f"c{n}", 7 - n) for n in range(8)]
    with tables.connect() as db:
        assert db.sql("SELECT count(*), count(DISTINCT case_id) FROM scores").fetchall() == [(8, 8)]


def test_a_finished_run_that_is_launched_again_is_read_afresh(tmp_path):
    Launch().run(tmp_path)
    tables = Tables(Folder(tmp_path))
    Launch(models={"m": "v2"}).run(tmp_path)
    assert rows(tables, "outcomes", "cell_fingerprint") == [("v2",)] * 8


@pytest.mark.parametrize("finished", [False, True])
def test_a_run_without_rows_has_empty_tables(tmp_path, finished):
    Launch().run(tmp_path, asking={"tasks": False}, finish=finished)
    tables = Tables(Folder(tmp_path))
    for name, schema in SCHEMAS.items():
        assert tables.read(name) == schema.empty_table()
        assert tables.connect().sql(f"SELECT count(*) FROM {name}").fetchall() == [(0,)]


def test_an_unknown_table_or_column_lists_the_known_ones(tmp_path):
    Launch().run(tmp_path)
    with pytest.raises(UsageError, match="outcomes, scores, spans"):
        Tables(Folder(tmp_path)).read("results")
    with pytest.raises(UsageError, match=r'no column "score".*value'):
        Tables(Folder(tmp_path)).read("scores", ["score"])


def test_the_manual_names_every_column():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/format.md").read_text()))
    assert {name for schema in (*SCHEMAS.values(), SUMMARY) for name in schema.names} - named == set()


def test_a_refresh_reads_only_new_files_and_leaves_the_earlier_tables_as_they_were(tmp_path, monkeypatch):
    Launch(cases=numbered(2)).run(tmp_path, finish=False)
    earlier = Tables(Folder(tmp_path))
    assert rows(earlier, "outcomes", "case_id") == [("c0",), ("c1",)]
    old = set(earlier.folder.files("parts"))
    Launch(cases=numbered(3)).run(tmp_path, finish=False)
    scanned, scan = [], earlier.folder.scan
    monkeypatch.setattr(
        earlier.folder, "scan", lambda path, *a, **k: scanned.append(path) or scan(path, *a, **k)
    )

    later = earlier.refreshed()
    assert {path for path in scanned if path.startswith("parts/")} == set(earlier.folder.files("parts")) - old
    assert rows(later, "outcomes", "case_id") == [("c0",), ("c1",), ("c2",)]
    assert rows(earlier, "outcomes", "case_id") == [("c0",), ("c1",)]


def test_rows_are_found_after_a_writer_has_moved_them_and_outdated_tables_say_that_they_lost_them(tmp_path):
    Launch(cases=numbered(4)).run(tmp_path, finish=False)
    tables = Tables(Folder(tmp_path))
    wanted = [{"output": "v1:q2", "position": 2}]
    assert list(tables.find("outcomes", "case_id", ["c2"], ["output", "position"])) == wanted
    Launch(cases=numbered(4)).run(tmp_path)
    assert list(tables.find("outcomes", "case_id", ["c2"], ["output", "position"])) == wanted

    Launch(cases=numbered(5)).run(tmp_path, finish=False)
    assert len(tables.refreshed().read("outcomes")) == 5
    with pytest.raises(RowsMoved):
        tables.read("outcomes")
