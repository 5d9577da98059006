import re
import tomllib

import pytest

from evalray.cli.main import cli
from tests.support.manual import PAGES, ROOT, anchors, links


def text_of(page):
    return (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_are_named_exist(page):
    folders = [each.name for each in ROOT.glob("evalray/*/") if each.name not in ("jobs", "tasks")]
    if page.endswith("architecture.md"):
        folders += ["jobs", "tasks"]  # On other pages, these are a user's folders.
    named = re.findall(rf"[` ]((?:tests|benchmarks|evalray|{'|'.join(folders)})/[\w/.]*)[` ]", text_of(page))
    missing = [path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "evalray"))]
    assert missing == []


def test_the_index_lists_every_page():
    listed = {f"docs/{link.partition('#')[0]}" for link in links("docs/README.md")}
    assert {page for page in PAGES if page.startswith("docs/")} - listed == {"docs/README.md"}


def test_the_reference_has_every_command():
    assert [name for name in cli.commands if f"`evalray {name}" not in text_of("docs/reference/cli.md")] == []


def test_the_extras_that_are_named_exist_and_each_is_listed():
    extras = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"].keys()
    named = re.findall(r'(?:"\.|evalray)\[([a-z,-]+)\]', "".join(map(text_of, PAGES)))
    asked = re.findall(
        r'(?:import|require)_extra\([^,()]+, "([\w-]+)"\)',
        "".join(map(text_of, ROOT.glob("evalray/**/*.py"))),
    )
    assert {*",".join(named).split(","), *asked} <= extras
    assert set(
        re.findall(r"^\| `([\w-]+)` \|", text_of("docs/guides/install.md"), re.MULTILINE)
    ) == extras - {
        "dev",
        "test-agents",
        "test-trackers",
    }


def test_the_make_targets_are_those_that_are_documented():
    targets = " ".join(re.findall(r"^\.PHONY: (.*)", text_of("Makefile"), re.MULTILINE)).split()
    assert set(re.findall(r"`make ([a-z-]+)", text_of("docs/reference/development.md"))) == set(targets)
