"""What `--until` asks for."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evalray.core.errors import ABOVE_ZERO, UsageError, about, check_number
from evalray.core.names import parse_call, unknown

_SETTINGS = {
    "best": ("margin",),
    "gates": ("thresholds", "max_errors", "against", "margin", "no_new_failures"),
    "width": ("width",),
    "end": (),
}


@dataclass(frozen=True)
class Until:
    rule: str
    settings: Mapping[str, Any]


def parse_until(text: str | None) -> Until | None:
    """None where the run goes to its end."""
    if text is None:
        return None
    with about("--until"):
        rule, settings = parse_call(re.sub(r"^\s*width\s*\((?![^=]*=|\s*\))", "width(width=", text))
        if rule not in _SETTINGS:
            raise unknown("rule", rule, _SETTINGS)
        for name in settings.keys() - _SETTINGS[rule]:
            raise UsageError(
                f'{rule} has no setting "{name}". It takes: {", ".join(_SETTINGS[rule]) or "none"}.'
            )
        if rule == "best":
            check_number("margin", settings.get("margin", 0), 0, math.inf, "0 or more, such as 0.01")
        if rule == "width":
            wanted = "a number above 0, as in width(0.02)"
            check_number("the width", settings.get("width"), ABOVE_ZERO, math.inf, wanted)
    return None if rule == "end" else Until(rule, settings)
