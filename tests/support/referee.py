"""`with Referee(latency=0.5) as referee:` serves `referee.url`, with `.stats()` and `.reset()`."""

from benchmarks.referee_process import Referee

__all__ = ["Referee"]
