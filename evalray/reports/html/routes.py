"""The addresses that served pages link to.

| Route                                        | Answered by                                      |
|----------------------------------------------|--------------------------------------------------|
| `/`                                          | `served.render_runs`                             |
| `/runs/NAME/[?by=FIELD&a=SIDE&b=SIDE]`       | `served.render_run`                              |
| `/runs/NAME/part?part=PART[&by=..&a=..&b=..]`| `served.render_part`, a fragment of a run's page |
| `/runs/NAME/cases`, `/runs/NAME/case`        | See `case_query`                                 |
| `/compare[?a=NAME//SIDE&b=NAME//SIDE]`       | `served.render_comparison`                       |

NAME is the server's name for a run, such as its path below the served folder. It is neither empty nor ".".
"""

from urllib.parse import quote, urlencode

RUNS = "/"
SEPARATOR = "//"
"""Between a run and a side of it. No run's path holds it."""


def run(name: str) -> str:
    return f"/runs/{quote(name, errors='surrogateescape')}/"


def part(which: str) -> str:
    """Relative to a run's page."""
    return f"part?part={which}"


def compare(a: str = "", b: str = "") -> str:
    given = urlencode({key: name for key, name in (("a", a), ("b", b)) if name}, safe="/", errors="replace")
    return f"/compare?{given}".removesuffix("?")
