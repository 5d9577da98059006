"""Two rule-based Python solvers. Neither is a model, and neither sees anything but the question."""

import math
import re

from evalray import Case

SMALL_NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def naive_solver(case: Case) -> str:
    """Adds up every numeral, or subtracts it when its sentence has a word for losing."""
    total = 0
    for sentence in case.input.split(". "):
        sign = -1 if re.search(r"\b(loses|gives|fewer)\b", sentence) else 1
        total += sign * sum(map(int, re.findall(r"\d+", sentence)))
    return f"The answer is {total}."


def careful_solver(case: Case) -> str:
    """Follows who has what, reads number words and multiplies groups.

    It takes a sentence for subject, verb and object, so passives and near misses fool it.
    """
    *story, question = case.input.split(". ")
    things, owner = re.fullmatch(r"How many (\w+) does (\w+) have now\?", question).groups()
    total = 0
    for sentence in story:
        words = sentence.replace("a dozen", "12").replace(",", "").split()
        if words[:2] == [owner, "doubles"]:
            total *= 2
        elif owner in words and things in words:
            leaves = any(word.startswith(("give", "lose")) for word in words)
            sign = -1 if leaves and words[0] == owner else 1
            total += sign * math.prod(_numbers(words))
    return f"{owner} has {total} {things}."


def _numbers(words: list[str]) -> list[int]:
    spelt = [SMALL_NUMBERS.index(word) for word in words if word in SMALL_NUMBERS]
    return spelt + [int(word) for word in words if word.isdigit()]
