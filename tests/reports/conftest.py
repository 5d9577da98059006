"""For tests in Chromium. Such a module makes its runs in a fixture of its own, named `folder`."""

import shutil

import pytest

from tests.support.parts import require


@pytest.fixture(scope="module")
def viewer(folder):
    from tests.support.viewing import viewing

    with viewing(folder) as served:
        yield served.url


@pytest.fixture(scope="module")
def browser(folder):
    """After the runs, since Playwright keeps an event loop on this thread."""
    from playwright.sync_api import expect, sync_playwright

    require(chromium := shutil.which("chromium"), "chromium is not on PATH")
    # A busy machine can take longer than the usual five seconds.
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
    expect.set_options(timeout=None)
