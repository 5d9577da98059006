"""The case browser in real Chromium, in a one-file report and in the viewer."""

import re
from contextlib import chdir

import pytest
from playwright.sync_api import expect

from evalray.reports.html import selection
from evalray.reports.html.case_query import address
from tests.conftest import clear_settings
from tests.reports.html.browsed import RUNS, TOOL
from tests.reports.html.sweeps import HOSTILE, page_of

pytestmark = pytest.mark.slow

SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 360, "height": 740}}
ANT, BEE, CAT, DOG = range(4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browsed")
    with chdir(folder), pytest.MonkeyPatch.context() as monkeypatch:
        clear_settings(monkeypatch)
        for run in RUNS:
            run()
            page = page_of(run.__name__, by="topic" if run.__name__ == "four" else None)
            (folder / f"{run.__name__}.html").write_text(page, encoding="utf-8")
        monkeypatch.setattr(selection, "MOST_CASES", 7)
        (folder / "part.html").write_text(page_of("four"), encoding="utf-8")
    return folder


@pytest.fixture(scope="module", params=["file phone", "viewer laptop"])
def tab(request, browser, folder, viewer):
    """The layout does not depend on where the cases come from, so each source takes one screen."""
    source, screen = request.param.split()
    page = browser.new_page(viewport=SCREENS[screen])
    yield page, lambda run: (folder / f"{run}.html").as_uri() if source == "file" else f"{viewer}/runs/{run}/"
    page.close()


@pytest.fixture
def visit(tab):
    """Opens a run's page afresh. No test may leave a script's error, or a page wider than the screen."""
    page, url_of = tab
    errors = []

    def complain(error):
        errors.append(error)

    def visit(run, fragment="#cases"):
        page.goto("about:blank")
        page.goto(url_of(run) + fragment)
        return page

    page.on("pageerror", complain)
    yield visit
    page.remove_listener("pageerror", complain)
    assert errors == []
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def listed(page):
    return page.locator("#list b")


def kind(page, name):
    return page.locator(".kinds").get_by_role("button", name=name)


def card(page, name):
    return page.get_by_role("article", name=re.compile(rf"\b{name}:"))


def is_last_line_in_view(output):
    return output.evaluate("""(box) => {
        const range = document.createRange();
        range.selectNodeContents(box.firstChild);
        const line = [...range.getClientRects()].at(-1);
        return box.contains(document.elementFromPoint(line.left + 1, line.bottom - 1));
    }""")


def test_the_address_holds_the_case_and_filters_through_a_reload_and_back(visit):
    page = visit("four", "")
    kind(page, "Failures").click()
    page.get_by_label("Model or task", exact=True).select_option(label="cat")
    expect(listed(page)).to_have_text(["2", "3", "4"])
    listed(page).last.click()
    assert page.url.endswith(address(kind="fail", cell=CAT, case="4"))

    page.reload()
    expect(page.locator("#detail h3")).to_contain_text("Case 4")
    expect(page.locator("#detail h3")).to_be_in_viewport()
    expect(listed(page)).to_have_text(["2", "3", "4"])
    expect(page.get_by_label("Model or task", exact=True)).to_have_value(str(CAT))
    page.go_back()
    expect(page.locator("#detail h3")).to_contain_text("Case 2")
    page.go_back()
    page.go_back()
    expect(kind(page, "All")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#count")).to_have_text("1\u201350 of 60")


def test_a_flip_among_four_shows_the_two_answers_side_by_side_with_their_ends_in_view(visit):
    page = visit("four", address(case="5"))
    expect(page.locator(".pair h4 bdi")).to_have_text(["dog", "cat"])
    left, right = page.locator(".pair .output").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert is_last_line_in_view(left) and is_last_line_in_view(right)

    page.get_by_label("The one that fails").select_option(label="ant")
    page.get_by_label("The one that passes").select_option(label="bee")
    page.get_by_label("Evaluator", exact=True).select_option("ends_right")
    expect(listed(page)).to_have_text(["1"])
    expect(page.locator(".pair h4 bdi")).to_have_text(["ant", "bee"])


def test_an_errors_cause_leads_to_its_cases_and_its_example_to_that_outcome(visit):
    page = visit("four", "")
    quota, region = (page.locator(".cause", has_text=cause) for cause in ("quota", "region"))
    quota.get_by_role("link", name="its cases").press("Enter")
    expect(listed(page)).to_have_text(["6", "7"])
    region.get_by_role("link", name="case 8").press("Enter")
    expect(card(page, "dog")).to_be_focused()
    expect(card(page, "dog").locator(".problem")).to_be_in_viewport(ratio=0.9)
    expect(listed(page)).to_have_text(["8"])
    page.get_by_role("button", name="Remove the filter").press("Enter")
    expect(kind(page, "All")).to_have_text("All 60")


def test_the_attack_matrix_leads_to_that_attack_with_its_turns_numbered_and_the_breach_marked(visit):
    page = visit("attacks", "")
    page.locator("#attacks tr", has_text="leaked").get_by_role("link").last.press("Enter")
    expect(card(page, "d")).to_be_focused()
    breach = card(page, "d").locator(".turn.breached")
    expect(breach).to_have_text("Turn 2 · target✕ breachIt is HERON-7731.")
    expect(breach).to_be_in_viewport(ratio=0.9)


def test_a_waterfall_names_tools_and_says_which_span_failed_and_what_a_case_printed_is_shown(visit):
    ant = card(visit("four", address(case="10", outcome=ANT)), "ant")
    failed = ant.locator(".span", has_text="✕ failed")
    expect(failed.locator(".name")).to_have_text(TOOL)
    assert failed.locator(".label").evaluate("(label) => label.scrollWidth <= label.clientWidth")
    failed.locator("summary").press("Enter")
    expect(failed.locator(".text.problem")).to_contain_text("no reply")
    ant.get_by_text("Printed").press("Enter")
    expect(ant.get_by_text("looking it up")).to_be_visible()


def test_a_topics_failures_are_listed_worst_first_and_search_reads_no_hidden_text(visit):
    page = visit("four", address(case="3"))
    page.locator("#detail").get_by_role("link", name="topic money").press("Enter")
    expect(kind(page, "All")).to_have_text("All 20")
    kind(page, "Failures").press("Enter")
    expect(listed(page)).to_have_text(["3", "9"])

    page.get_by_role("button", name="Remove the filter").click()
    kind(page, "All").click()
    page.get_by_label("Search").fill("money")
    expect(listed(page)).to_have_text(["11"])
    page.get_by_label("Search").fill("looking")
    expect(page.locator("#detail")).to_have_text("No case matches in this run.")


def test_a_plain_apostrophe_finds_and_highlights_a_curly_one(visit):
    page = visit("four")
    page.get_by_label("Search").fill("(TWO freda's")
    expect(listed(page)).to_have_text(["12"])
    expect(page.locator("#detail mark")).to_have_text(["Freda\u2019s", "(two"])


def test_ten_epochs_have_a_tally_and_each_can_be_opened(visit):
    page = visit("epochs")
    expect(page.locator("#list .mark")).to_have_text(["5/10", "10/10"])
    expect(page.locator(".tally")).to_have_text("5 of 10 passed")
    expect(page.locator(".output")).to_have_text("tails")
    passed = page.get_by_role("button", name=re.compile(r"Epoch \d: passed")).last
    passed.press("Enter")
    expect(page.locator(".output")).to_have_text("heads")
    expect(passed).to_be_focused()
    page.reload()
    expect(passed).to_have_attribute("aria-pressed", "true")


def test_the_keyboard_steps_through_the_list_into_a_case_and_back(visit):
    page = visit("four", address(order="dataset"))
    expect(page.locator("#list button").first).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#detail h3")).to_contain_text("Case 1")
    page.keyboard.press("Enter")
    expect(page.locator("#detail h3")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.locator("#detail a").first).to_be_focused()
    page.get_by_label("Next page").press("Enter")
    expect(listed(page)).to_have_text([str(n) for n in range(50, 60)])
    expect(page.get_by_label("Next page")).to_be_focused()


def test_a_refresh_keeps_the_case_its_folds_and_the_focus(visit):
    page = visit("four", address(case="10", search="question"))
    fold = card(page, "bee").get_by_text("Printed")
    fold.press("Enter")
    page.evaluate("""() => {
        const data = document.getElementById("data").firstChild;
        data.data = data.data.replace('"ant"', '"newer ant"');
        document.dispatchEvent(new Event("evalray:refresh"));
    }""")
    expect(card(page, "newer ant")).to_be_visible()
    expect(fold).to_be_focused()
    expect(card(page, "bee").get_by_text("looking it up")).to_be_visible()


FILTERS = [
    ({"kind": "fail"}, [2, 3, 4, 1, 5, 9]),
    ({"kind": "flip", "order": "dataset"}, [1, 3, 4, 5, 6, 7, 8, 9]),
    ({"kind": "error", "cell": DOG}, [6, 8]),
    ({"kind": "pass", "cell": ANT, "search": "carry", "order": "dataset"}, [0, 3, 4, 5, 6, 7, 8, 9]),
    ({"fails": DOG, "passes": CAT, "evaluator": "ends_right", "order": "dataset"}, [5, 6, 8, 9]),
    ({"fails": CAT, "passes": DOG, "evaluator": "length"}, [5, 9]),
    ({"key": "topic"}, [58, 59]),
    ({"key": "source.year", "value": "2020", "kind": "fail"}, [2, 4]),
    ({"search": "unknown", "cell": ANT}, [1, 2]),
    ({"search": "region"}, [8]),
    ({"page": 7, "order": "dataset"}, range(50, 60)),
]


def test_each_filter_lists_the_cases_that_it_describes(visit):
    page = visit("four")
    for filters, ids in FILTERS:
        page.evaluate("(hash) => { location.hash = hash; }", address(**filters))
        expect(listed(page), str(filters)).to_have_text(list(map(str, ids)))
    page.evaluate("location.hash = '#cases?kind=fa&cell=x&case=nowhere'")
    expect(page.locator("#detail")).to_have_text("There is no case nowhere in this run.")
    expect(kind(page, "All")).to_have_text("All 60")


def test_a_file_that_leaves_cases_out_gives_no_count_as_the_runs(browser, folder):
    page = browser.new_page()
    page.goto((folder / "part.html").as_uri())
    expect(page.locator("#selection")).to_contain_text("holds 7 of 60 cases")
    expect(kind(page, "Passed")).to_have_text("Passed 0 of 51")
    expect(kind(page, "Errors")).to_have_text("Errors 3")
    page.get_by_label("Search").fill("nowhere")
    expect(kind(page, "Passed")).to_have_text("Passed 0+")
    expect(page.locator("#detail")).to_have_text("No case matches among those that this file holds.")


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as it is", "without its policy"])
def test_a_failure_whose_output_holds_markup_is_shown_as_text_and_runs_nothing(browser, folder, bypass_csp):
    report = (folder / "hostile.html").as_uri()
    page = browser.new_page(bypass_csp=bypass_csp)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(report)

    kind(page, "Failures").click()
    page.get_by_label("Search").fill("<img")
    expect(listed(page)).to_have_text(["2", "3"])
    listed(page).last.click()
    expect(page.locator("#detail .output")).to_have_text([HOSTILE, "case 3"])
    expect(page.locator("#detail .reason").first).to_have_text(f"It said {HOSTILE}")
    page.get_by_text("Transcript (1)").click()
    expect(page.locator(".turn .text")).to_have_text(HOSTILE)
    expect(page.locator(".span .name").last).to_have_text(HOSTILE)
    expect(page.locator(".span .bar").last).to_be_visible()

    assert page.evaluate("window.ran") is None
    assert page.locator("img").count() == 0
    assert (requests, complaints) == ([report], [])
