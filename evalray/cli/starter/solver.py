"""A task is a function of one case. Replace this one with a call to your own model or agent."""

import operator
import re

from evalray import Case

OPERATIONS = {
    "plus": operator.add,
    "minus": operator.sub,
    "times": operator.mul,
    "divided by": operator.truediv,
}


def answer(case: Case[str, str]) -> str:
    """Does plain sums, and misses the word problems."""
    found = re.search(rf"(\d+) ({'|'.join(OPERATIONS)}) (\d+)", case.input)
    if not found:
        return "I do not know."
    left, operation, right = found.groups()
    return str(OPERATIONS[operation](int(left), int(right)))
