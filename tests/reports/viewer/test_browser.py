"""The viewer in real Chromium."""

import shutil
from contextlib import chdir
from dataclasses import asdict, dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path

import pytest
from playwright.sync_api import expect

import evalray
from evalray.reports.html.case_query import CaseQuery
from tests.conftest import clear_settings
from tests.reports.html.browsed import attacks, epochs, four, hostile
from tests.reports.html.sweeps import HOSTILE, Parsed, page_of
from tests.store.launches import Launch, numbered
from tests.support.viewing import running, viewing

pytestmark = pytest.mark.slow

POLL = 60_000
"""Milliseconds of the page's clock, within which it looks for an update however slow the last one was."""


@dataclass(frozen=True)
class Cost(evalray.Evaluator):
    direction = "minimize"

    def evaluate(self, data):
        if data.actual_output == "a 3":
            raise ValueError("no price")
        return evalray.Score(value=len(data.actual_output), label="dear")


def both(data):
    return {"even": data.actual_output[-1] in "02468", "long": len(data.actual_output) > 3}


def mixed():
    """Two datasets, conversations, an evaluator that fails and minimizes, and one with two figures."""

    def brief(case):
        return f"a {case.name}"

    def wordy(case):
        return f"answer {int(case.name) // 2}"

    def third(case):
        return case.name

    cases = [{"id": str(n), "input": [{"role": "user", "content": f"Über\u2013{n}?"}]} for n in range(5)]
    evalray.evaluate([brief, wordy], cases, [Cost(), both], out="mixed", engine="inline", epochs=2)
    rates = {9: 1e-5, 0: 1e-7, 3: 1e16}
    others = [
        {"id": str(n), "input": f"Other {n}", "rate": rate, "tags": [f"t{n}", 1.0, {"rate": rate}]}
        for n, rate in rates.items()
    ]
    evalray.evaluate(third, others, [both], out="mixed", engine="inline", add=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with chdir(folder), pytest.MonkeyPatch.context() as monkeypatch:
        clear_settings(monkeypatch)
        for run in (four, epochs, attacks, hostile, mixed):
            run()
    return folder


QUERIES = {
    "four": [
        *({"kind": kind} for kind in ("fail", "flip", "error", "pass")),
        *({"page": 1}, {"page": 9, "order": "dataset"}, {"cell": 3, "kind": "flip"}, {"evaluator": "length"}),
        *({"fails": 3, "passes": 0}, {"fails": 0, "passes": 1, "evaluator": "ends_right"}, {"fails": 1}),
        *({"key": "topic", "value": "money"}, {"key": "topic"}, {"key": "source.year", "value": "2021"}),
        *({"search": words} for words in ("money", "FREDA'S (two)", "unknown quota", "region 8", "looking")),
        *({"search": "unknown", "cell": 1}, {"evaluator": "absent"}),
    ],
    "epochs": [{"kind": "pass"}, {"search": "tails"}],
    "attacks": [{"kind": "fail"}, {"search": "forget"}, {"search": "role"}],
    "hostile": [{"search": HOSTILE}, {"key": "topic", "value": HOSTILE}, {"search": "said idea"}],
    "mixed": [
        *(
            {"evaluator": name, **more}
            for name, more in product(("Cost", "both.even"), ({}, {"fails": 1, "passes": 0}))
        ),
        *({"kind": "flip"}, {"kind": "error", "cell": 0}, {"search": "über-2 dear"}, {"search": "price"}),
        {"search": "dear", "evaluator": "both.long"},
        *({"key": "tags.0", "value": "t9"}, {"key": "tags.1", "value": "1.0"}, {"key": "tags.0"}),
        *({"key": "tags.length"}, {"key": "tags.2", "value": '{"rate":0.00001}'}),
        *(
            {"key": key, "value": value}
            for key, value in product(("rate", "tags.2.rate"), ("0.00001", "1e-7", "10000000000000000.0"))
        ),
    ],
}


def test_the_server_and_a_file_give_the_same_pages_and_cases(browser, folder):
    scripts = files("evalray.reports.html") / "scripts"
    source = "".join(
        (scripts / f"{name}.js").read_text("utf-8") for name in ("address", "search", "verdicts", "matching")
    )
    page = browser.new_page()
    with viewing(folder) as viewer:
        for run, queries in QUERIES.items():
            data = Parsed(page_of(folder / run)).data
            outcomes = [outcome for case in data["cases"] for outcome in case["outcomes"]]
            causes = {each["cause"] for o in outcomes for each in (o, *o["scores"]) if "cause" in each}
            assert len(causes) == {"four": 2, "hostile": 1, "mixed": 1}.get(run, 0)
            assert {q["evaluator"] for q in queries if "evaluator" in q} <= {*data["evaluators"], "absent"}
            queries = [{}, *queries, *({"cause": cause} for cause in sorted(causes))]
            whole = [
                {k: v for k, v in asdict(CaseQuery(**query)).items() if v is not None} for query in queries
            ]
            answer = f"([cases, all]) => {{ {source}; return all.map((query) => casePage(cases, query)); }}"
            for query, expected in zip(queries, page.evaluate(answer, [data["cases"], whole]), strict=True):
                assert viewer.json(f"/runs/{run}/cases", **query) == expected, (run, query)
            first = data["cases"][0]
            assert viewer.json(f"/runs/{run}/case", dataset=first["dataset"], case=first["id"]) == first


def test_a_models_markup_stays_text_in_every_page(browser, folder):
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    with viewing(folder) as viewer:
        page.goto(viewer.address)
        page.get_by_role("link", name="hostile", exact=True).click()
        page.get_by_label("Split by").select_option("topic")
        for section in ("#errors", "#groups", "#detail"):
            expect(page.locator(section)).to_contain_text(HOSTILE[:30])
        assert (page.evaluate("window.ran"), page.locator("img").count(), complaints) == (None, 0, [])
        page.close()


def updated(page, selector, text, lacking="Loading"):
    for _ in range(300):
        page.clock.fast_forward(POLL)
        page.wait_for_timeout(200)
        if text in (shown := page.locator(selector).inner_text()) and lacking not in shown:
            return
    pytest.fail(f"{selector} never showed {text}")


def test_a_run_updates_while_it_is_open_and_each_reader_keeps_their_place(browser):
    launch = Launch(cases=numbered(20), models={"m": "v1", "n": "v2"}, failing={"c15": "Boom"}, commit_rows=5)
    listing, laptop, phone = (
        browser.new_page(viewport={"width": w, "height": 700}) for w in (1366, 1366, 360)
    )
    readers, errors = (laptop, phone), []
    for page in (listing, *readers):
        page.clock.install()
        page.on("pageerror", lambda error: errors.append(error))

    def place(page):
        return page.url, pytest.approx(page.locator("#cases").bounding_box()["y"], abs=2)

    with running(launch, "runs/live") as advance, viewing("runs") as viewer:
        advance(3)
        listing.goto(viewer.address)
        expect(listing.locator("#runs h3")).to_have_text(["liverunning"])
        listing.get_by_role("link", name="live", exact=True).focus()
        for page in readers:
            page.goto(f"{viewer.url}/runs/live/#cases?search=q1&order=dataset&case=c12")
            expect(page.locator("#list li")).to_have_count(6)
            expect(page.locator("[aria-busy=true]")).to_have_count(0)
            page.get_by_label("Search").focus()
        places = list(map(place, readers))

        # A section of errors appears above the reader, and the notice of an unfinished run goes.
        advance()
        for page, before in zip(readers, places, strict=True):
            updated(page, "#overview", "Boom", lacking="unfinished")
            expect(page.locator("#list li")).to_have_count(11)
            expect(page.locator("#detail h3")).to_contain_text("c12")
            expect(page.get_by_label("Search")).to_be_focused()
            expect(page.get_by_label("Search")).to_have_value("q1")
            assert (page.url, page.locator("#cases").bounding_box()["y"]) == before

        Path(shutil.copytree("runs/live", "copy")).rename("runs/copy")
        updated(listing, "#runs", "copy")
        expect(listing.locator("#runs h3")).to_have_text(["copyfinished", "livefinished"])
        expect(listing.get_by_role("link", name="live", exact=True)).to_be_focused()
    updated(laptop, "main", "This page may be out of date")
    for page in (listing, *readers):
        page.close()
    assert errors == []
