"""Arithmetic word problems, written for this project and filled in by a seeded generator.

A problem is an opening amount, a few changes to it and a question. Some sentences change nothing, some
numbers are words, and a few changes are told back to front.
"""

import random
from collections.abc import Iterator

NAMES = ["Ada", "Bashir", "Chen", "Dara", "Emeka", "Freya", "Goran", "Hana", "Inés", "Jun"]
THINGS = ["marbles", "stamps", "apples", "postcards", "buttons", "shells", "pencils", "tickets"]
WORDS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six", 7: "seven", 8: "eight", 12: "a dozen"}

# Each sentence comes with how often it is chosen, and with the new amount given the old one, n and k.
STEPS = [
    ("{name} buys {n} more {things}.", 16, lambda held, n, k: held + n),
    ("{name} finds {n} {things} in a drawer.", 12, lambda held, n, k: held + n),
    ("{name} loses {n} {things}.", 14, lambda held, n, k: held - n),
    ("{name} gives {n} {things} to {other}.", 14, lambda held, n, k: held - n),
    ("{other} gives {name} {n} {things}.", 8, lambda held, n, k: held + n),
    ("{name} buys {k} bags of {n} {things}.", 6, lambda held, n, k: held + k * n),
    ("{name} gives {n} {things} to each of {k} friends.", 4, lambda held, n, k: held - k * n),
    ("{name} buys {n} {other_things}.", 5, lambda held, n, k: held),
    ("{other} loses {n} {things}.", 5, lambda held, n, k: held),
    ("{name} doubles the collection.", 3, lambda held, n, k: held * 2),
    ("{name} is given {n} {things} by {other}.", 2, lambda held, n, k: held + n),
    ("{name} almost loses {n} {things}, but keeps them.", 2, lambda held, n, k: held),
    ("{name} ends up with {n} fewer {things} after a bet.", 1, lambda held, n, k: held - n),
]


def problems(count: int, seed: int = 0) -> Iterator[dict[str, str]]:
    chance = random.Random(seed)
    for number in range(count):
        question, answer = _problem(chance)
        yield {"id": f"problem-{number}", "input": question, "target": str(answer)}


def _problem(chance: random.Random) -> tuple[str, int]:
    name, other = chance.sample(NAMES, 2)
    things, other_things = chance.sample(THINGS, 2)
    cast = {"name": name, "other": other, "things": things, "other_things": other_things}
    held = chance.randint(20, 400)
    sentences = [f"{name} has {held} {things}."]
    length = chance.randint(2, 5)
    while len(sentences) < length:
        [(sentence, _, change)] = chance.choices(STEPS, [weight for _, weight, _ in STEPS])
        n, k = chance.randint(2, 30), chance.randint(2, 6)
        if change(held, n, k) >= 0:
            held = change(held, n, k)
            sentences.append(sentence.format(n=_spell(n, chance), k=_spell(k, chance), **cast))
    return " ".join([*sentences, f"How many {things} does {name} have now?"]), held


def _spell(number: int, chance: random.Random) -> str:
    return WORDS[number] if number in WORDS and chance.random() < 0.3 else str(number)
