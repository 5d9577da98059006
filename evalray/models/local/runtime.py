"""A checkpoint in memory, on the device and threads that this process was allotted."""

import gc
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from evalray.core.hardware import allotted
from evalray.models.local.onednn import pack_linear_layers
from evalray.models.local.prefixes import KeptPrefix, longest_maskable
from evalray.models.local.weights import Weights, usable_gpus
from evalray.models.tokens import context_length

# A lack of main memory ends the process and raises nothing, so there the cache has a fixed size.
_CACHE_BYTES = 1 << 30
_SHARE_OF_FREE_GPU_MEMORY = 0.5


class Runtime:
    max_window = sys.maxsize
    """The most inputs of a likelihood. Only `max_length` limits them here."""

    def __init__(self, weights: Weights) -> None:
        weights.checkpoint.verify()
        if allotted.threads:
            torch.set_num_threads(allotted.threads)
        # cuDNN plans its attention afresh for each shape, and here nearly every pass has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        logging.disable_progress_bar()
        self.tokenizer = weights.tokenizer()
        self.model = _load(weights.checkpoint.location, weights)
        if not (weights.adapter or weights.checkpoint.runs_code):  # Their code may read any layer's weights.
            pack_linear_layers(self.model)
        self.longest_maskable = longest_maskable(self.model)
        self.kept = KeptPrefix()
        self.config = self.model.config.get_text_config()
        self.max_length = context_length(self.config, self.tokenizer)
        ends = self.model.generation_config.eos_token_id
        self.end_tokens = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id}

    def room(self) -> int:
        """How many tokens one batch should hold at most."""
        config, device, memory = self.config, self.model.device, _CACHE_BYTES
        if device.type == "cuda":
            idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            memory = (torch.cuda.mem_get_info(device)[0] + idle) * _SHARE_OF_FREE_GPU_MEMORY
        heads = getattr(config, "num_attention_heads", 1)
        width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
        return int(memory / (2 * config.num_hidden_layers * width * self.model.dtype.itemsize))

    def is_out_of_memory(self, error: Exception) -> bool:
        # The allocators for CPU and MPS raise a plain RuntimeError.
        said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
        return said or isinstance(error, MemoryError | torch.OutOfMemoryError)

    def free_memory(self) -> None:
        self.kept.take()
        torch.cuda.empty_cache()

    def close(self) -> None:
        del self.model
        gc.collect()
        self.free_memory()


def _load(location: str, weights: Weights) -> Any:
    checkpoint, gpus = weights.checkpoint, 0 if weights.device else usable_gpus()
    spread = gpus > 1 and (allotted.gpus or 1) > 1
    device = weights.device or ("cuda" if gpus else "cpu")
    model, report = AutoModelForCausalLM.from_pretrained(
        location,
        revision=checkpoint.commit,
        trust_remote_code=checkpoint.runs_code,
        dtype=weights.dtype or checkpoint.usual_dtype(on_gpu=device != "cpu"),
        device_map="auto" if spread else None,
        output_loading_info=True,
    )
    # transformers fills these with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"It lacks {len(missing)} of a causal language model's weights, such as {missing[0]}."
        )
    if weights.adapter:
        model = _adapted(model, weights.adapter.folder())
    return (model if spread else model.to(device)).eval()


def _adapted(model: Any, folder: str) -> Any:
    """The adapter stays apart from the weights, since a sum at half precision would round much of it away."""
    from peft import PeftConfig, PeftModel

    wrapped = PeftModel(model, PeftConfig.from_pretrained(folder))
    report = wrapped.load_adapter(folder, wrapped.active_adapter, torch_device="cpu")
    # PEFT goes on without these, and the results would be more or less the base model's.
    if unmatched := [*report.missing_keys, *report.unexpected_keys]:
        raise ValueError(
            f"{len(unmatched)} weights are in only one of the adapter and the model, such as {unmatched[0]}. "
            "Name the model that the adapter was trained on."
        )
    return wrapped.get_base_model()
