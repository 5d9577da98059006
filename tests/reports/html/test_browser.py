"""The page in real Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.reports.html.sweeps import HOSTILE, page_of, two_tasks
from tests.support.parts import require

pytestmark = pytest.mark.slow


@pytest.fixture
def report():
    two_tasks(150)
    Path("report.html").write_text(page_of(by="topic"), encoding="utf-8")
    return Path("report.html").resolve().as_uri()


@pytest.fixture
def browser(report):
    """After the run, since Playwright keeps an event loop on this thread."""
    require(chromium := shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


def listed(page):
    return page.locator("#list b")


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as it is", "without its policy"])
def test_a_failure_whose_output_holds_markup_is_shown_as_text_and_runs_nothing(browser, report, bypass_csp):
    page = browser.new_page(bypass_csp=bypass_csp)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(report)

    page.get_by_role("button", name="Failures").click()
    expect(listed(page)).to_have_text(["2", "1", "3"])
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
