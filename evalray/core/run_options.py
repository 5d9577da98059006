"""The one table of run options. Checks, flags and job files' keys are all made from it.

It imports nothing heavy, since `evalray --help` reads it.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    flag: str | None = None
    """Where it is not the option's own name."""
    task_only: bool = False
    """It has no meaning when a stored run is scored."""


class RunOptions(TypedDict, total=False):
    """None means the same as leaving an option out."""

    out: Annotated[
        str | os.PathLike[str] | None,
        Option("The run's folder, new or to resume. Default: a new one in runs/.", "DIR", task_only=True),
    ]
    add: Annotated[
        bool | None, Option("Keep the run's stored cells that this command does not name.", task_only=True)
    ]
    tags: Annotated[
        Mapping[str, str | int | float] | Sequence[str] | None,
        Option("Note this on the run. Repeat it for several.", "NAME=VALUE", flag="tag"),
    ]
    epochs: Annotated[
        int | None, Option("Times to run each case. Default: 1.", "N", ge=1, le=100_000, task_only=True)
    ]
    reduce: Annotated[
        Sequence[str] | str | None,
        Option("Report every task by this reducer, such as pass@3. Repeatable.", "HOW", task_only=True),
    ]
    headline: Annotated[
        str | None, Option("The evaluator that stands for each task that has it.", "NAME", task_only=True)
    ]
    version: Annotated[
        str | None, Option("Change it to run the task again.", "TEXT", flag="task-version", task_only=True)
    ]
    resources: Annotated[
        Mapping[str, float] | None,
        Option("What each actor reserves: CPU, GPU, memory in bytes, or a custom resource.", task_only=True),
    ]
    trace: Annotated[bool | None, Option("Store each case's spans, and give them to evaluators.")]
    concurrency: Annotated[
        int | None, Option("Most calls at once. Default: 32, or 512 if local.", "N", ge=1, le=1_000_000)
    ]
    max_workers: Annotated[int | None, Option("Another name for concurrency, with no flag.")]
    actors: Annotated[int | None, Option("Worker processes. Default: chosen to fit.", "N", ge=1)]
    timeout: Annotated[float | None, Option("Time limit for one attempt.", "SECONDS", gt=0)]
    retries: Annotated[int | None, Option("Further attempts after an error.", "N", ge=0)]
    fail_on_error: Annotated[
        float | None, Option("Exit with 1 above this share of errors. Default: 0.05.", "SHARE", ge=0, le=1)
    ]
    rerun: Annotated[bool | None, Option("Redo work that could be reused.")]
    case_ids: Annotated[
        Sequence[str | int] | str | int | None,
        Option("Run only this case again. Repeat it for several.", "ID", flag="case", task_only=True),
    ]
    failed: Annotated[
        bool | None, Option("Run only the errors and the cases that did not pass again.", task_only=True)
    ]
    prune: Annotated[bool | None, Option("Delete superseded rows.")]
    verbose: Annotated[bool | None, Option("Show what cases print and log, as they run.", task_only=True)]
    no_trial: Annotated[bool | None, Option("Do not try evaluators on an empty answer and on the target.")]
    no_intercept: Annotated[bool | None, Option("Do not count or limit the model calls made through SDKs.")]
    wait_for_model: Annotated[
        float | None, Option("How long to wait for an unreachable model. Default: 120.", "SECONDS", ge=0)
    ]
    token_budget: Annotated[int | None, Option("Stop, resumably, after this many tokens.", "N", ge=1)]
    cost_budget: Annotated[
        float | None,
        Option("Stop, resumably, at this cost. Every model needs a known price.", "AMOUNT", gt=0),
    ]
    until: Annotated[
        str | None,
        Option("Stop once settled: best, best(margin=M), gates, width(W) or end.", "RULE", task_only=True),
    ]
    confidence: Annotated[
        float | None,
        Option("Of what --until decides. Default: 0.95.", "SHARE", ge=0.5, le=0.999999, task_only=True),
    ]
    seed: Annotated[
        int | None,
        Option("Of the order in which --until takes cases. Default: 0.", "N", ge=0, task_only=True),
    ]
    cluster_by: Annotated[
        str | None,
        Option("Treat cases that share this metadata field as dependent.", "FIELD", task_only=True),
    ]
    log_to: Annotated[
        Sequence[str] | str | None,
        Option("Send the figures to mlflow, tensorboard or wandb. Repeat it for several.", "TRACKER"),
    ]
    address: Annotated[
        str | None, Option("Ray cluster. Default: RAY_ADDRESS, or an embedded one.", "ADDRESS")
    ]
    engine: Annotated[Literal["ray", "inline"] | None, Option("Run in this process, without Ray.")]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in RunOptions.__annotations__.items()}
TYPES = {name: hint.__origin__ for name, hint in RunOptions.__annotations__.items()}
