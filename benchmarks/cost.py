"""What one more call costs: the difference between a small run and a large one, which start-up cancels in."""

import json
import os
import random
import string
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.referee_process import Referee


def cost(folder: Path, size: int = 100_000) -> list[Figure]:
    """CPU time and bytes for each further call, from the difference to a run a tenth of the size."""
    small, large = measure(folder / "small", size // 10 or 1), measure(folder / "large", size)
    calls = size - size // 10
    return [
        Figure("driver CPU a call (ms)", 1000 * (large.driver_seconds - small.driver_seconds) / calls),
        Figure("other CPU a call (ms)", 1000 * (large.other_seconds - small.other_seconds) / calls),
        Figure("stored bytes a call", (large.stored_bytes - small.stored_bytes) // calls),
        Figure("driver's peak, small run (MB)", small.driver_peak_bytes // 10**6),
        Figure("driver's peak, large run (MB)", large.driver_peak_bytes // 10**6),
    ]


@dataclass(frozen=True)
class Cost:
    driver_seconds: float
    other_seconds: float
    """CPU time of the actors, the coordinator and Ray's own processes."""
    driver_peak_bytes: int
    stored_bytes: int


def measure(folder: Path, size: int) -> Cost:
    """A run of `size` prompts of about 1,000 characters, each answered with itself."""
    folder.mkdir()
    dataset, out = folder / "cases.jsonl", folder / "run"
    _write_cases(dataset, size)
    command = [sys.executable, "-m", "evalray", "run", "--task", "generate", "--model", "openai/x"]
    command += ["--evaluator", "numeric", "--concurrency", "500", "--dataset", dataset, "--out", out]
    seconds, peak = {}, 0
    with Referee(latency=0.1) as referee:
        variables = os.environ | {"OPENAI_BASE_URL": referee.url, "OPENAI_API_KEY": "unused"}
        driver = psutil.Popen(command, env=variables, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, driver.memory_info().rss)
            time.sleep(0.2)
        calls = referee.stats()["answered"]
    if driver.returncode or calls != size:
        sys.exit(f"The run exited with {driver.returncode} after {calls} of {size} calls.")
    stored = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return Cost(seconds.pop(driver.pid), sum(seconds.values()), peak, stored)


def _write_cases(path: Path, size: int) -> None:
    """Words are drawn by Zipf's law, so that the text does not compress to nothing."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8))) for _ in range(20_000)]
    pool = draw.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=1_000_000)
    with path.open("w", encoding="utf-8") as lines:
        for number in range(size):
            text = " ".join(draw.choices(pool, k=166))
            lines.write(json.dumps({"id": number, "input": f"{text} {number}", "target": number}) + "\n")
