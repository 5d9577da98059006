"""The page's style and script. Each is joined from several files, so that the policy needs one hash."""

from importlib.resources import files

_STYLES = ("page.css", "overview.css", "cases.css")
_BROWSER = (
    *("dom", "address", "search", "verdicts", "matching", "sources", "controls", "listing"),
    *("transcript", "waterfall", "outcome", "detail", "browser"),
)


def read_style() -> str:
    return "".join(map(_read, _STYLES))


def read_script(*, served: bool, cases: bool) -> str:
    names = ["parts", "morph", "choices"] if served else ["choices"]
    return "".join(_read(f"scripts/{name}.js") for name in names) + (_case_browser() if cases else "")


def _case_browser() -> str:
    """Its files share one scope, which the page's other scripts do not see."""
    body = "".join(_read(f"scripts/{name}.js") for name in _BROWSER)
    return f'(() => {{\n"use strict";\n{body}}})();\n'


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
