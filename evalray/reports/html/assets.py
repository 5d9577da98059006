"""The page's style and script. Each is joined from several files, so that the policy needs one hash."""

from importlib.resources import files

_STYLES = ("page.css", "cases.css")
_SCRIPTS = ("browser",)


def read_style() -> str:
    return "".join(map(_read, _STYLES))


def read_script() -> str:
    return "".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
