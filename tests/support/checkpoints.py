"""Runs of checkpoints whose scores are known beforehand, written straight to the store."""

import tempfile
from dataclasses import dataclass, field

from evalray.store.record import CellRecord, EvaluatorRecord
from tests.store.launches import Launch, numbered, snapshot

CASES = 8
TASKS = {"add": 0, "spell": 1}
"""Of eight cases, a model passes as many as its name ends in, less this many."""


@dataclass
class Checkpoints(Launch):
    """`tags` has those of each model."""

    tags: dict = field(default_factory=lambda: {"m2": {"step": 100}, "m4": {"step": 200}})
    tasks: tuple = tuple(TASKS)
    cases: dict = field(default_factory=lambda: numbered(CASES))
    commit_rows: int = 100

    def begin(self, writer, **rerun):
        self.cells = []
        evaluators = [EvaluatorRecord(name=name, fingerprint=mark) for name, mark in self.evaluators.items()]
        for task in self.tasks:
            with tempfile.TemporaryDirectory() as folder:
                cases = snapshot(folder, {name: f"{task} {text}" for name, text in self.cases.items()})
                writer.add_cases(cases)
            shared = {"task": task, "dataset": cases.id, "cases": cases.rows, "evaluators": evaluators}
            self.cells += [CellRecord(model=m, fingerprint=m, tags=t, **shared) for m, t in self.tags.items()]
        writer.begin(self.cells, **rerun)

    def _score(self, launch, outcome, name):
        row = super()._score(launch, outcome, name)
        passes = int(outcome["model"][-1]) - TASKS.get(outcome["task"], 0)
        return row if row["value"] is None else row | {"value": int(int(outcome["case_id"][1:]) < passes)}
