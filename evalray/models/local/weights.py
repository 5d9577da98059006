"""What a process has to load for a model, and by which back end."""

import gc
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from evalray.core.hardware import allotted
from evalray.models.failures import Fatal, one_line
from evalray.models.local.adapter import Adapter
from evalray.models.local.checkpoint import Checkpoint
from evalray.models.tokens import Tokenization, load_tokenization, load_tokenizer

if TYPE_CHECKING:
    from evalray.models.local.runtime import Runtime
    from evalray.models.local.vllm_runtime import VllmRuntime


@dataclass(frozen=True)
class VllmSetup:
    """What vLLM fixes as its engine starts."""

    max_length: int | None
    arguments: str
    """As JSON, which can be hashed."""

    def capacity(self, checkpoint: Checkpoint, context: int) -> int:
        """vLLM's `max_model_len`. It is one more than the longest input, as each is followed by a token."""
        # Past this length vLLM turns every sequence by LongRoPE's long factors, so that must be asked for.
        usual = int(min(context, checkpoint.positions.long_after))
        return usual if self.max_length is None else self.max_length + (self.max_length < usual)


@dataclass(frozen=True)
class Weights:
    """Equal ones share a runtime."""

    checkpoint: Checkpoint
    dtype: str | None
    device: str | None
    adapter: Adapter | None = None
    vllm: VllmSetup | None = None

    def tokenization(self) -> Tokenization:
        found = self.checkpoint
        own = load_tokenization(found.location, found.commit, found.settings_digest, found.runs_code)
        return replace(own, tokenizer=self.tokenizer()) if self.adapter else own

    def tokenizer(self) -> Any:
        source = self.adapter if self.adapter and self.adapter.has_tokenizer else self.checkpoint
        return load_tokenizer(source.location, source.commit, self.checkpoint.runs_code)

    def load(self) -> "Runtime | VllmRuntime":
        try:
            if self.vllm:
                from evalray.models.local import vllm_runtime

                return vllm_runtime.VllmRuntime(self, self.vllm)
            from evalray.models.local import runtime

            return runtime.Runtime(self)
        except Exception as error:  # Each format and device fails in a way of its own.
            cause = one_line(error)
        # Raised inside `except`, it would keep the first traceback, and the weights loaded so far with it.
        gc.collect()
        raise Fatal(f"it cannot be loaded: {cause}", "usage")


def usable_gpus() -> int:
    """How many this process may compute on. Raises ValueError if it was given more than torch can use."""
    if not allotted.gpus and version("torch").endswith("+cpu"):
        return 0  # This spares the driver a second of imports.
    import torch

    usable = torch.cuda.device_count() if allotted.gpus != 0 and torch.cuda.is_available() else 0
    if usable < (allotted.gpus or 0):
        raise ValueError(
            f"its actor was given GPU={allotted.gpus}, and torch {torch.__version__} can use {usable}. "
            "Install a build of torch for this node's GPU and driver, or give --resource GPU=0 for the CPU."
        )
    return usable
