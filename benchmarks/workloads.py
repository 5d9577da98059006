"""The workloads, by name. Each takes a scratch folder and a size, and gives figures.

They run the installed command beside a baseline, so that every ratio is of one sitting.
"""

from collections.abc import Callable, Iterable

from benchmarks import (
    analysis,
    cost,
    endpoints,
    interrupted,
    large_rows,
    local_models,
    scale,
    small_cells,
    startup,
    stock_tasks,
    stopping,
    stopping_errors,
    streams,
    viewer,
)
from benchmarks.figures import Figure

WORKLOADS: dict[str, Callable[..., Iterable[Figure]]] = {
    "noop": scale.noop,
    "memory": scale.memory,
    "ten-million": scale.ten_million,
    "reading": scale.reading,
    "outputs": large_rows.outputs,
    "inputs": large_rows.inputs,
    "slow-judge": large_rows.slow_judge,
    "resume": scale.resume,
    "doors": scale.doors,
    "endpoint": endpoints.endpoint,
    "cells": endpoints.cells,
    "small-cells": small_cells.small_cells,
    "actors": startup.actors,
    "payoff": startup.payoff,
    "one-inline": startup.one_inline,
    "one-ray": startup.one_ray,
    "interrupted": interrupted.interrupted,
    "endpoint-peers": endpoints.endpoint_peers,
    "inspect": endpoints.inspect,
    "throttled": endpoints.throttled,
    "until-gsm8k": stopping.until_gsm8k,
    "until-sweep": stopping.until_sweep,
    "analysis": analysis.analysis,
    "viewer": viewer.viewer,
    "cost": cost.cost,
    "streamed": streams.streamed,
    "choices": local_models.choices,
    "generation": local_models.generation,
    "bbh": stock_tasks.bbh,
    "few-shot": stock_tasks.few_shot,
    "xcopa": stock_tasks.xcopa,
    "stopping-errors": stopping_errors.stopping_errors,
}
