"""One task, written as an evalray job and as an lm-evaluation-harness task. Each builds its own prompts."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import quiz

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Matchup:
    folder: Path
    items: list[dict[str, Any]]
    shots: int = 0
    max_tokens: int | None = None
    """With this, the model continues each question greedily. Without it, the choices are ranked."""
    model: str = MODEL

    def job(self) -> Path:
        dataset: dict[str, Any] = {"path": self._write("items", self.items)}
        task: dict[str, Any] = {"dataset": dataset}
        job: dict[str, Any] = {"models": [f"hf/{self.model}"], "tasks": {"inline": {"quiz": task}}}
        if self.max_tokens:
            task |= {"func": "complete", "evaluators": ["exact"]}
            job["generation"] = {"temperature": 0, "max_tokens": self.max_tokens, "stop": ["\n\n"]}
        else:
            task["func"] = "choice_likelihood"
            dataset["fields"] = {"choices": "choices"}
        if self.shots:
            dataset["few_shot"] = {"path": self._examples(), "count": self.shots}
        path = self.folder / "job.yaml"
        path.write_text(json.dumps(job), encoding="utf-8")
        return path

    def lm_eval(self, python: str, batch_sizes: Sequence[int], sample: int | None = None) -> dict[str, Any]:
        """Its results at the fastest of the batch sizes, which are tried on `sample` items or on all."""
        order, result = self.folder / "order.json", self.folder / "result.json"
        order.write_text(
            json.dumps(
                {"model": self.model, "task": self._task(), "batch_sizes": batch_sizes, "sample": sample}
            )
        )
        started = time.perf_counter()
        done = subprocess.run(
            [python, "-m", "benchmarks.harness_peer", order, result],
            cwd=Path(__file__).parent.parent,
            env=os.environ | {"HF_DATASETS_CACHE": str(self.folder / "cache"), "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"lm-eval exited with {done.returncode}:\n{done.stderr}")
        found: dict[str, Any] = json.loads(result.read_text())
        return found | {"whole_seconds": time.perf_counter() - started - found["search_seconds"]}

    def _task(self) -> dict[str, Any]:
        files = {"test": self._write("items", self.items)}
        task: dict[str, Any] = {
            "task": "quiz",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": files},
            "test_split": "test",
            "doc_to_text": "input",
            "num_fewshot": self.shots,
        }
        if self.shots:
            files["dev"] = self._examples()
            task |= {"fewshot_split": "dev", "fewshot_config": {"sampler": "first_n"}}
        if self.max_tokens:
            return task | {
                "output_type": "generate_until",
                "doc_to_target": "target",
                "generation_kwargs": {"do_sample": False, "max_gen_toks": self.max_tokens, "until": ["\n\n"]},
                "metric_list": [{"metric": "exact_match"}],
            }
        return task | {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
            "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
        }

    def _examples(self) -> str:
        asked = {item["input"] for item in self.items}
        unseen = [item for item in quiz.items(20 * self.shots, seed=1) if item["input"] not in asked]
        return self._write("examples", unseen[: self.shots])

    def _write(self, name: str, rows: list[dict[str, Any]]) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{name}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return str(path)
