"""Log-likelihoods from local weights, for the windows of many requests at once."""

from collections.abc import Sequence
from typing import Any

import torch

from evalray.models.likelihood import Likelihood, Window
from evalray.models.local.likelihood_passes import Tokens, predictions
from evalray.models.local.prefixes import KeptPrefix


def score(
    model: Any, requests: Sequence[Sequence[Window]], kept: KeptPrefix | None = None
) -> list[list[Likelihood]]:
    """The likelihood of each window of each request. A prefix that windows share is computed once."""
    windows = [window for request in requests for window in request]
    wanted: dict[Tokens, int] = {}
    for window in windows:
        wanted[window.inputs] = max(wanted.get(window.inputs, 0), len(window.targets))
    places, passes = predictions(model, wanted, kept or KeptPrefix())

    # What is asked of each place: a window's number, and the token that it expects there.
    asked: dict[int, list[tuple[int, int]]] = {}
    for number, window in enumerate(windows):
        for place, token in zip(places[window.inputs][-len(window.targets) :], window.targets, strict=True):
            asked.setdefault(place, []).append((number, token))

    logprobs, greedy = [0.0] * len(windows), [True] * len(windows)
    with torch.inference_mode():
        for reached, logits in passes:
            reads = [
                (row, number, token) for row, place in enumerate(reached) for number, token in asked[place]
            ]
            rows, numbers, tokens = map(list, zip(*reads, strict=True))
            values = logits.float().log_softmax(-1)[rows, tokens].tolist()
            likeliest = logits.argmax(-1)[rows].tolist()
            for number, token, value, best in zip(numbers, tokens, values, likeliest, strict=True):
                logprobs[number] += value
                greedy[number] &= token == best

    scored = (
        Likelihood(logprob, len(window.targets), is_greedy, window.truncated)
        for window, logprob, is_greedy in zip(windows, logprobs, greedy, strict=True)
    )
    return [[next(scored) for _ in request] for request in requests]
