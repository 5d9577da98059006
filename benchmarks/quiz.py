"""Seeded four-choice questions from model-written templates. They test scoring, and measure no ability."""

import random
from collections.abc import Callable
from typing import Any

NAMES = ["Ana", "Ben", "Chloé", "Dev", "Eli", "Fay", "Gus", "Hana"]
PLACES = ["home", "the mill", "school", "the old pier", "Zürich", "a farm", "the library"]
COLOURS = ["red", "blue", "green", "black", "white", "yellow", "brown"]
THINGS = ["hat", "bike", "door", "boat", "cup", "kite", "coat", "lamp", "van", "bag", "pen", "tent"]
USES = {
    "cut paper": "scissors",
    "boil water": "a kettle",
    "tell time": "a clock",
    "sweep": "a broom",
    "dig": "a garden spade",
    "stay dry": "an umbrella",
    "write": "ink",
    "see stars": "a telescope",
}

# A question, and four choices of which the first is right.
Draft = tuple[str, list[str]]


def _sum(rng: random.Random) -> Draft:
    first, second = rng.randint(2, 9), rng.randint(2, 9)
    return f"{first} + {second} =", [
        str(first + second + off) for off in (0, *rng.sample([-2, -1, 1, 2, 10], 3))
    ]


def _use(rng: random.Random) -> Draft:
    aims = rng.sample(list(USES), 4)
    return f"To {aims[0]}, {rng.choice(NAMES)} needs", [USES[aim] for aim in aims]


def _place(rng: random.Random) -> Draft:
    names, places = rng.sample(NAMES, rng.randint(1, 2)), rng.sample(PLACES, 4)
    story = " ".join(f"{name} went to {place}." for name, place in zip(names, places, strict=False))
    return f"{story} {names[0]} is at", places


def _colour(rng: random.Random) -> Draft:
    things, colours = rng.sample(THINGS, rng.randint(2, len(THINGS))), rng.sample(COLOURS, 4)
    facts = [f"The {thing} is {rng.choice(colours[1:])}." for thing in things[1:]]
    facts.insert(rng.randrange(len(things)), f"The {things[0]} is {colours[0]}.")
    return f"{' '.join(facts)}\nThe colour of the {things[0]} is", colours


# Choices of one token, for which lm-eval also computes the context once, are a quarter of the whole.
KINDS: list[Callable[[random.Random], Draft]] = [_sum, _use, _place, _colour]


def items(count: int, seed: int = 0) -> list[dict[str, Any]]:
    """`label` is the position of the right choice, and `target` is its text."""
    rng = random.Random(seed)
    made, asked = [], set()
    for number in range(count):
        # A question is repeated only when its template has no more.
        for _ in range(100):
            question, choices = KINDS[number % len(KINDS)](rng)
            if question not in asked:
                break
        asked.add(question)
        right = choices[0]
        rng.shuffle(choices)
        made.append(
            {
                "id": f"q{number}",
                "input": question,
                "choices": choices,
                "target": right,
                "label": choices.index(right),
            }
        )
    return made
