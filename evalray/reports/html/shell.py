"""What every page has: templates, style, script and a content security policy.

Jinja escapes what the overview shows. Cases travel as JSON, which the script turns into text nodes. Should
either slip, the policy lets only the page's own script and style run. A file may fetch nothing, and a
served page only from its server.
"""

import base64
import hashlib
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from evalray.core.plan import cell_label
from evalray.core.values import storable, to_json
from evalray.reports import comparison_words, gates, stopping, text
from evalray.reports.figures import kind_of, shortfalls
from evalray.reports.html import charts, paired_means, routes
from evalray.reports.html.assets import read_script, read_style
from evalray.reports.html.case_query import address
from evalray.reports.terminal.runs import rows_by_step

MOST_ATTACK_ROWS = 200
MOST_CURVES = 5

_OF_A_FILE = "form-action 'none'"
_SERVED = "form-action 'self'; connect-src 'self'; trusted-types evalray"


def render_page(template: str, *, served: bool, more: str = "", **shown: Any) -> str:
    """`more` is a script that runs after the page's own."""
    style, script = read_style(), read_script(served=served, cases="data" in shown) + more
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'; "
        f"{_SERVED if served else _OF_A_FILE}; require-trusted-types-for 'script'"
    )
    return render(template, served=served, style=Markup(style), script=Markup(script), policy=policy, **shown)


def render(template: str, **shown: Any) -> str:
    return _templates().get_template(template).render(**shown)


def embedded(value: Any) -> Markup:
    """JSON without a "<", which alone can end a script element or open a comment in it."""
    return Markup(storable(to_json(value)).replace("<", "\\u003c"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": text.number, "counted": text.counted, "grouped": "{:,}".format}
    templates.globals |= {
        "Axis": charts.Axis,
        "words": comparison_words,
        "gate_words": gates,
        "stopping_words": stopping,
        "address": address,
        "paired_score": paired_means.paired_score,
        "two_means": paired_means.two_means,
        "routes": routes,
        "cell_label": cell_label,
        "kind_of": kind_of,
        "rows_by_step": rows_by_step,
        "shortfalls": shortfalls,
        "MOST_ATTACK_ROWS": MOST_ATTACK_ROWS,
        "MOST_CURVES": MOST_CURVES,
    }
    return templates
