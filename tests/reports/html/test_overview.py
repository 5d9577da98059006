"""The overview in real Chromium. Expected figures are worked out from the rules in checkpoints.py."""

import re
from contextlib import chdir
from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.conftest import clear_settings
from tests.reports.html.checkpoints import checkpoints, severities
from tests.reports.html.sweeps import page_of

pytestmark = pytest.mark.slow

SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 360, "height": 740}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overview")
    with chdir(folder), pytest.MonkeyPatch.context() as monkeypatch:
        clear_settings(monkeypatch)
        checkpoints()
        severities()
        for run, by in (("monday", "topic"), ("attacks", None)):
            (folder / f"{run}.html").write_text(page_of(run, by=by), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def tab(browser):
    """A busy machine may take longer than Playwright's five seconds to answer for a part."""
    expect.set_options(timeout=30_000)
    yield browser.new_page()
    expect.set_options(timeout=None)


@pytest.fixture(params=SCREENS)
def page(request, tab):
    """No test may leave a script's error, or a page wider than the screen."""
    errors = []

    def complain(error):
        errors.append(error)

    tab.set_viewport_size(SCREENS[request.param])
    tab.on("pageerror", complain)
    yield tab
    tab.remove_listener("pageerror", complain)
    assert errors == []
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]


@pytest.fixture(params=["file", "viewer"])
def visit(request, page, folder, viewer):
    def visit(run):
        page.goto((folder / f"{run}.html").as_uri() if request.param == "file" else f"{viewer}/runs/{run}/")
        return page

    return visit


def listed(page):
    return page.locator("#list b")


def compared(page, task):
    return page.locator("#comparisons .row:visible").filter(has=page.get_by_text(task, exact=True))


def test_the_suite_leads_with_gates_a_curve_and_a_cost_chart_with_unit_names_and_one_format(visit):
    page = visit("monday")
    expect(page.locator("main section").first).to_have_id("suite")
    # ant has 20 of 40 and none of 20.
    expect(page.locator("#suite tr", has_text="ant").locator("td b")).to_have_text(
        ["0.2500", "0.5000", "0.0000"]
    )
    expect(page.locator("#suite tr", has_text="dog")).to_contain_text("3 not scored")
    expect(page.locator("#gates")).to_contain_text("Gates failed: 1 of 8 checks did not pass.")
    expect(page.locator("#gates li").first).to_contain_text("max_errors: sums / dog")
    expect(page.locator("header")).to_contain_text("team=<b>search")

    curve = page.locator(".curve").first
    heights = [dot.bounding_box()["y"] for dot in curve.locator(".dot").all()]
    assert heights[0] > heights[1] > heights[3] > heights[2]
    expect(curve.locator(".interval")).to_have_count(4)
    curve.get_by_text("Figures").press("Enter")
    expect(curve.get_by_role("row", name="cat")).to_contain_text(re.compile(r"300\s*0.9625"))

    chart = page.locator("#cost .card", has_text="words")
    expect(chart).to_contain_text("cost per 1,000 outcomes")
    # The endpoint counts two tokens in each prompt.
    expect(chart.locator(".legend small")).to_have_text(["1.440", "6.000", "0.400", "0.098"])
    expect(chart.locator("text[dy='20']")).to_contain_text(["0.000", "2.000", "4.000", "6.000"])
    expect(chart.locator(".name")).to_have_text(["dog", "cat", "bee", "ant"])
    boxes = [name.bounding_box() for name in chart.locator(".name").all()]
    assert all(abs(a["y"] - b["y"]) >= min(a["height"], b["height"]) - 1 for a, b in combinations(boxes, 2))


def test_the_best_meets_the_second_with_both_means_explained_and_any_two_can_be_chosen_by_keyboard(visit):
    page = visit("monday")
    expect(page.get_by_label("Compare", exact=True)).to_have_value("cat")
    sums, words = compared(page, "sums"), compared(page, "words")
    expect(sums).to_contain_text("39 of 40 (0.9750) against 29 of 40 (0.7250)")
    expect(sums).to_contain_text("dog has 0.7250 here and 0.7838 in the leaderboard, which leaves out task")
    suite = compared(page, "Suite of 2 tasks")
    expect(suite).to_contain_text("0.9625 against 0.6625")
    expect(suite).to_contain_text("dog has 0.6625 here and 0.6919 in the suite table")
    # 7 wins and no loss give 2 / 2^7, which would pass for better if there were not six pairs to choose from.
    expect(words).to_contain_text("7 won, 0 lost · p = 0.0938")
    expect(words.locator(".tag")).to_have_text("inconclusive")

    page.get_by_label("Compare", exact=True).press("End")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(sums).to_contain_text("20 of 40 (0.5000) against 28 of 40 (0.7000)")
    expect(page.get_by_label("with", exact=True)).to_be_focused()
    page.reload()
    expect(sums.locator(".figure b")).to_have_text("-0.2000")
    sums.get_by_role("link", name="8 lost").press("Enter")
    expect(listed(page)).to_have_text([str(n) for n in range(12, 20)])

    page.get_by_label("with", exact=True).select_option("ant")
    expect(page.get_by_text("Choose two that differ.")).to_be_visible()


def test_a_break_down_is_worst_first_and_it_and_each_cause_of_errors_lead_to_their_cases(visit):
    page = visit("monday")
    if page.url.startswith("http"):
        page.get_by_label("Split by").press("ArrowDown")
    groups = page.locator("#groups .card", has_text="sums / dog")
    expect(groups.locator(".row b a")).to_have_text(["zoology", "algebra"])
    groups.get_by_role("link", name="zoology").press("Enter")
    expect(listed(page)).to_have_text([str(n) for n in range(10)])
    groups.get_by_role("link", name="failures").first.press("Enter")
    expect(listed(page)).to_have_count(8)

    expect(page.locator(".cause > b")).to_have_text(["2", "1"])
    for ending, cases in (("quota", ["37", "38"]), ("region", ["39"])):
        page.locator(".cause", has_text=ending).get_by_role("link", name="its cases").press("Enter")
        expect(listed(page)).to_have_text(cases)
    page.get_by_role("link", name="case 37").press("Enter")
    expect(page.locator(".outcome:focus")).to_contain_text("quota")


def test_the_attack_matrix_goes_by_severity_and_breaches_and_leads_to_the_attack(visit):
    page = visit("attacks")
    order = ["critical-once", "high-twice", "high-once", "low-twice", "critical-held"]
    expect(page.locator("#attacks th[scope=row]")).to_have_text([re.compile(f"^{name}") for name in order])
    page.locator("#attacks").get_by_role("link", name="breached").first.press("Enter")
    expect(page.locator("#detail h3")).to_contain_text("critical-once")
    expect(page.locator(".outcome.fail:focus")).to_be_in_viewport()


def test_the_list_of_runs_has_one_curve_across_them_and_leads_to_a_comparison_of_two(page, viewer):
    page.goto(viewer)
    expect(page.locator(".run h3 a")).to_have_text(["attacks", "week/tuesday", "monday"])
    monday = page.locator(".run", has_text="monday")
    for shown in ("finished", "team=<b>search", re.compile(r"cat\s+step=300\s+average of 2 tasks\s*0.9625")):
        expect(monday).to_contain_text(shown)
    expect(page.locator(".curve").first.locator(".dot")).to_have_count(5)

    page.get_by_role("link", name="Compare week/tuesday").press("Enter")
    page.get_by_label("with", exact=True).select_option("monday")
    page.get_by_role("button", name="Show").press("Enter")
    expect(page.locator(".warning")).to_contain_text("Choose a model or a cell")
    page.get_by_label("with", exact=True).select_option(label="monday: bee")
    page.get_by_role("button", name="Show").press("Enter")
    expect(compared(page, "sums")).to_contain_text("40 of 40 (1.0000) against 28 of 40 (0.7000)")
