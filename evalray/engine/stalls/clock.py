"""The clock of timeouts. It stands still while the process is suspended or waits in a debugger."""

import sys
import threading
import time
import traceback

# The watchdog reads the clock ten times a second, so a longer gap means that it was kept from running.
_GAP = 0.5
# Code that holds the interpreter makes a gap too, but uses the processor meanwhile.
_IDLE_SHARE = 0.05


class Clock:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal's handler reads the clock too.
        self._ticked_at, self._used = time.monotonic(), time.process_time()
        self._lost = 0.0

    def now(self) -> float:
        # After a suspension, any thread may be the first to run.
        if (now := time.monotonic()) - self._ticked_at > _GAP:
            self.tick()
            now = time.monotonic()
        return now - self._lost

    def tick(self, *, stopped: bool = False) -> None:
        """With `stopped`, the time since the last tick does not count."""
        with self._lock:
            now, used = time.monotonic(), time.process_time()
            gap = now - self._ticked_at
            if stopped:
                self._lost += gap
            elif gap > _GAP and used - self._used < gap * _IDLE_SHARE:
                self._lost += gap - _GAP
            self._ticked_at, self._used = now, used


clock = Clock()


def at_breakpoint() -> bool:
    """Whether pdb, or a debugger built on it, has stopped a thread. The other threads run on."""
    if (pdb := sys.modules.get("pdb")) is None or not hasattr(pdb, "Pdb"):
        return False
    prompt, tops = pdb.Pdb.interaction.__code__, sys._current_frames().values()
    return any(frame.f_code is prompt for top in tops for frame, _ in traceback.walk_stack(top))


def has_ide_debugger() -> bool:
    """That of VS Code, PyCharm and Jupyter stops every thread at a breakpoint, the watchdog's too."""
    attached = getattr(sys.modules.get("pydevd"), "get_global_debugger", None)
    return bool(attached and attached())
