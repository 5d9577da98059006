"""A checkpoint in vLLM's engine. It is given tokens, so prompts and replies are read as with transformers."""

import itertools
import json
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from evalray.core.hardware import allotted
from evalray.models.failures import Fatal, Rejected, one_line
from evalray.models.likelihood import Likelihood, Window
from evalray.models.local.batch import QueuedCall
from evalray.models.local.draft import Draft
from evalray.models.local.jobs import Writing, finish_measuring, finish_writing
from evalray.models.local.weights import VllmSetup, Weights, usable_gpus

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # This process has threads, and has asked CUDA about its GPUs, so it cannot be forked.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_MOST_NAMED_TOKENS = 20
_SAMPLING = ("temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("frequency_penalty", "presence_penalty", "repetition_penalty")


@dataclass(frozen=True)
class _Request:
    call: QueuedCall
    take: Callable[[Any], None]
    """Is given each of vLLM's outputs for the request."""


class VllmRuntime:
    def __init__(self, weights: Weights, setup: VllmSetup) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        weights.checkpoint.verify()
        placement = _placement(weights)
        import vllm

        checkpoint, tokenization = weights.checkpoint, weights.tokenization()
        capacity = setup.capacity(checkpoint, tokenization.max_length)
        self.tokenizer = tokenization.tokenizer
        self.max_length, self.max_window = capacity, capacity - 1
        self.end_tokens = {*checkpoint.end_tokens, self.tokenizer.eos_token_id}
        self._lora, adapting = _lora(weights)
        arguments = vllm.EngineArgs(
            model=checkpoint.location,
            revision=checkpoint.commit,
            tokenizer_revision=checkpoint.commit,
            trust_remote_code=checkpoint.runs_code,
            max_model_len=capacity,
            # vLLM's own is fixed, so every actor, and every launch, would draw the same numbers.
            seed=random.SystemRandom().getrandbits(31),
            **{
                "disable_log_stats": True,
                "use_tqdm_on_load": False,
                **placement,
                **adapting,
                **json.loads(setup.arguments),
            },
        )
        self._engine = vllm.LLMEngine.from_engine_args(arguments)
        self._requests: dict[str, _Request] = {}
        self._names = map(str, itertools.count())
        try:
            if self._lora:  # An adapter that failed to load for a request would end the engine.
                self._engine.add_lora(self._lora)
        except Exception:
            self.close()
            raise

    @property
    def is_busy(self) -> bool:
        return bool(self._requests)

    def add(self, call: QueuedCall) -> None:
        item = call.job.item
        try:
            if isinstance(item, Writing):
                self._submit(call, item.draft.prompt, _sampling(item.draft), partial(_take_tokens, call))
            else:
                self._measure(call, item.windows)
        except Exception as error:  # vLLM checks a request as it is added.
            call.fail(Rejected(f"vLLM refuses the request: {one_line(error)}"))

    def step(self) -> None:
        """Takes what the engine has made, and answers the calls that it completes."""
        try:
            over = []
            for output in self._engine.step():
                request = self._requests[output.request_id]
                request.call.start()
                if not request.call.is_over:
                    request.take(output)
                if output.finished or request.call.is_over:
                    over.append(output)
            for output in over:
                del self._requests[output.request_id]
            if unwanted := [output.request_id for output in over if not output.finished]:
                self._engine.abort_request(unwanted)
        except Exception as error:
            failure = Fatal(f"vLLM's engine failed: {one_line(error)}", "usage")
            for request in self._requests.values():
                request.call.fail(failure)
            raise failure from None

    def close(self) -> None:
        self._engine.engine_core.shutdown()
        del self._engine

    def _measure(self, call: QueuedCall, windows: Sequence[Window]) -> None:
        """Windows that differ only in their last target share a pass.

        vLLM reads no cached prefix when it scores a prompt, so it is asked to only for longer targets.
        """
        found: dict[Window, Likelihood] = {}
        groups: dict[tuple[int, ...], list[Window]] = {}
        for window in (distinct := dict.fromkeys(windows)):
            groups.setdefault(window.inputs, []).append(window)

        def take(group: list[Window], output: Any) -> None:
            found.update((window, _likelihood(window, output)) for window in group)
            if len(found) == len(distinct):
                finish_measuring(call, [found[window] for window in windows])

        for inputs, alike in groups.items():
            for start in range(0, len(alike), _MOST_NAMED_TOKENS):
                group = alike[start : start + _MOST_NAMED_TOKENS]
                settings = {
                    "temperature": 0,
                    "max_tokens": 1,
                    "logprob_token_ids": sorted({window.targets[-1] for window in group}),
                    "prompt_logprobs": 1 if any(len(window.targets) > 1 for window in group) else None,
                }
                self._submit(call, inputs, settings, partial(take, group))

    def _submit(
        self, call: QueuedCall, prompt: Sequence[int], settings: dict[str, Any], take: Callable[[Any], None]
    ) -> None:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        kind = RequestOutputKind.FINAL_ONLY if settings["max_tokens"] == 1 else RequestOutputKind.DELTA
        params = SamplingParams(detokenize=False, ignore_eos=True, output_kind=kind, **settings)
        name = next(self._names)
        self._engine.add_request(name, tokens_input(list(prompt)), params, lora_request=self._lora)
        self._requests[name] = _Request(call, take)


def _placement(weights: Weights) -> dict[str, Any]:
    gpus = usable_gpus()
    from vllm.platforms import current_platform

    if current_platform.is_cpu() and allotted.gpus:
        raise ValueError(
            "its actor was given a GPU, and this build of vLLM is for CPUs. "
            "Install the package vllm, or give --resource GPU=0."
        )
    if not current_platform.is_cpu() and not gpus:
        raise ValueError(
            "this build of vLLM needs a GPU, and its process has none. "
            "Give --resource GPU=1, or leave out backend=vllm."
        )
    placement: dict[str, Any] = {"dtype": weights.dtype or weights.checkpoint.usual_dtype(on_gpu=gpus > 0)}
    if (allotted.gpus or 1) > 1:
        # Inside an actor vLLM might otherwise ask Ray for more GPUs.
        placement |= {"tensor_parallel_size": allotted.gpus, "distributed_executor_backend": "mp"}
    return placement


def _lora(weights: Weights) -> tuple[Any, dict[str, Any]]:
    """What each request names, and the engine's arguments."""
    from vllm.lora.request import LoRARequest

    if not (adapter := weights.adapter):
        return None, {}
    # Whether vLLM applies these or silently skips them depends on its version.
    if skipped := [name for name in adapter.weight_names() if "embed" in name or "lm_head" in name]:
        raise ValueError(
            f"its adapter changes the embeddings ({skipped[0]}), which vLLM may leave out. "
            "Merge it into its base model, or leave out backend=vllm."
        )
    rank = next((rank for rank in _LORA_RANKS if rank >= adapter.rank), adapter.rank)
    return LoRARequest(adapter.digest, 1, adapter.folder()), {"enable_lora": True, "max_lora_rank": rank}


def _sampling(draft: Draft) -> dict[str, Any]:
    draft.restart()
    given = {name: draft.settings.get(name) for name in (*_SAMPLING, *_PENALTIES)}
    settings = {"temperature": 0} | {name: value for name, value in given.items() if value is not None}
    if settings.get("top_p") == 0:  # vLLM refuses it. It leaves only the likeliest token.
        settings |= {"top_p": 1, "temperature": 0}
    if "seed" in draft.settings:
        settings["seed"] = draft.random.getrandbits(63)
    ends = [token for token in draft.end_tokens if token is not None]
    return settings | {"max_tokens": draft.max_tokens, "stop_token_ids": ends}


def _take_tokens(call: QueuedCall, output: Any) -> None:
    draft: Draft = call.job.item.draft
    for token in output.outputs[0].token_ids:
        draft.add(token)
        if draft.finish_reason:
            finish_writing(call)
            return
    if output.finished:
        call.fail(Rejected(f"vLLM ended the reply early, for the reason {output.outputs[0].finish_reason}."))


def _likelihood(window: Window, output: Any) -> Likelihood:
    *earlier, last = window.targets
    made = output.outputs[0]
    places = output.prompt_logprobs[-len(earlier) :] if earlier else []
    scored = [place[token] for place, token in zip(places, earlier, strict=True)]
    logprob = sum(each.logprob for each in scored) + made.logprobs[0][last].logprob
    is_greedy = made.token_ids[0] == last and all(each.rank == 1 for each in scored)
    return Likelihood(logprob, len(window.targets), is_greedy, window.truncated)
