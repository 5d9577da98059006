"""`hf/NAME` and `hf/PATH`. Only a process that computes imports torch."""

import asyncio
import copy
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from pydantic import ValidationError

from evalray.core.errors import UsageError
from evalray.core.extras import require_extra
from evalray.core.hardware import allotted
from evalray.core.identity import stored_as
from evalray.core.messages import Reply
from evalray.core.scope import current_scope, paused
from evalray.models.base import Ability, Model
from evalray.models.failures import one_line
from evalray.models.likelihood import LikelihoodReply, LikelihoodRequest, RollingRequest, WindowRequest
from evalray.models.local.adapter import Adapter, find_adapter
from evalray.models.local.batch import QueuedCall, TokenJob
from evalray.models.local.batcher import Batcher, batcher
from evalray.models.local.checkpoint import Checkpoint, find_checkpoint
from evalray.models.local.corrections import corrections
from evalray.models.local.options import ONLY_FOR_SPEED, ExtraBody, LocalOptions
from evalray.models.local.weights import VllmSetup, Weights
from evalray.models.request import CompletionRequest, Request, TokenRequest
from evalray.models.tokens import Tokenization

_Writing = Request | CompletionRequest | TokenRequest
_Measuring = LikelihoodRequest | RollingRequest | WindowRequest
_LOCATING = ("revision", "adapter", "trust_remote_code")


@stored_as("HFModel")
class HFModel(Model):
    options_type = LocalOptions
    is_local = True
    options: LocalOptions
    _checkpoint: Checkpoint | None = None
    """What the driver fingerprinted. It is pickled, so that every worker loads the same."""
    _adapter: Adapter | None = None
    _takes_own_dtype: bool | None = None
    """As on a GPU. The driver settles it, so that every worker computes as the fingerprint says."""
    _abilities: tuple[Ability, ...] = ()

    @classmethod
    async def load(cls) -> Batcher:
        """The batcher loads weights as calls need them, since only it knows what there is room for."""
        return batcher

    @classmethod
    async def release(cls, shared: Batcher) -> None:
        with suppress(RuntimeError):  # At exit its thread has ended.
            shared.release()

    @property
    def weights(self) -> str:
        weights = self._weights()
        adapter = weights.adapter and weights.adapter.digest
        return repr((weights.checkpoint.digest, weights.dtype, weights.device, adapter, weights.vllm))

    def check(self) -> None:
        self._check_extra_body(self._settings)
        # A training job may have written to the folder since the last run.
        self._checkpoint = self._adapter = None
        self._weights()

    def placed(self, has_gpu: Callable[[], bool]) -> "HFModel":
        placed = copy.copy(self)
        placed.check()
        if not (self.options.dtype or self.options.device):
            placed._takes_own_dtype = placed._found().dtype != "float32" and has_gpu()
        return placed

    def identity(self) -> dict[str, Any]:
        options, weights = self.options, self._weights()
        names = {"backend", "dtype", "max_length", "truncate", "trust_remote_code"}
        shaping = options.model_dump(include=names, exclude_defaults=True)
        # No dtype stands for float32, as it did in the runs that evalray 0.1.0 made on a CPU.
        if weights.dtype not in (None, "float32"):
            shaping["dtype"] = weights.dtype
        if weights.adapter:
            shaping["adapter"] = weights.adapter.digest
        if engine := {k: v for k, v in (options.engine_args or {}).items() if k not in ONLY_FOR_SPEED}:
            shaping["engine_args"] = engine
        if corrected := corrections(self._found(), self.options.max_length, self._abilities):
            shaping["corrections"] = corrected
        return {"weights": self._found().digest, "settings": self._settings, **shaping}

    def former_identities(self) -> list[dict[str, Any]]:
        return [self.identity() | {"weights": digest} for digest in self._found().former_digests]

    def used_for(self, ability: Ability) -> "HFModel":
        used = copy.copy(self)
        used._abilities = (*self._abilities, ability)
        return used

    def with_options(self, **options: Any) -> "HFModel":
        changed = super().with_options(**options)
        if any(getattr(changed.options, name) != getattr(self.options, name) for name in _LOCATING):
            changed._checkpoint = changed._adapter = None
        return changed

    async def send(self, request: _Writing) -> Reply:
        self._check_extra_body(request.settings)
        return await self._ask(request)

    async def send_likelihood(self, request: _Measuring) -> LikelihoodReply:
        return cast(LikelihoodReply, await self._ask(request))

    send_completion = send_tokens = send
    send_rolling = send_windows = send_likelihood

    async def tokenization(self) -> Tokenization:
        if "_tokenization" not in vars(self):
            with paused():
                await asyncio.to_thread(lambda: self._tokenization)
        return self._tokenization

    @cached_property
    def _tokenization(self) -> Tokenization:
        weights = self._weights()
        try:
            found = weights.tokenization()
        except Exception as error:  # Each format fails in a way of its own.
            raise UsageError(f"{self.name}: it cannot be loaded: {one_line(error)}") from None
        length = self.options.max_length or found.max_length
        if weights.vllm:
            capacity = weights.vllm.capacity(weights.checkpoint, found.max_length)
            return replace(found, max_length=min(length, capacity), max_window=min(length, capacity - 1))
        return replace(found, max_length=length, max_window=length)

    async def _ask(self, request: _Writing | _Measuring) -> Reply:
        def prepare(runtime: Any) -> TokenJob:
            from evalray.models.local import jobs

            return jobs.prepare(runtime, request, self.options)

        if self._checkpoint is None or (self.options.adapter and self._adapter is None):
            with paused():
                await asyncio.to_thread(self._weights)
        options, scope, weights = self.options, current_scope.get(), self._weights()
        if weights.dtype is None and allotted.gpus is not None:  # So that it equals the run's own model.
            weights = replace(weights, dtype=weights.checkpoint.usual_dtype(on_gpu=allotted.gpus > 0))
        subject = scope and scope.model
        is_subject = isinstance(subject, HFModel) and subject.name == self.name
        shared: Batcher = await self.loaded()
        return await shared.ask(QueuedCall(weights, is_subject, options.batch_size, prepare))

    def _weights(self) -> Weights:
        options, checkpoint = self.options, self._found()
        dtype: str | None = options.dtype
        on_gpu = options.device != "cpu" if options.device else self._takes_own_dtype
        if dtype is None and on_gpu is not None:
            dtype = checkpoint.usual_dtype(on_gpu=on_gpu)
        vllm = None
        if options.backend == "vllm":
            vllm = VllmSetup(options.max_length, json.dumps(options.engine_args or {}, sort_keys=True))
        return Weights(checkpoint, dtype, options.device, self._found_adapter(), vllm)

    def _found(self) -> Checkpoint:
        if self._checkpoint is None:
            options = self.options
            for package in ("vllm",) if options.backend == "vllm" else ("torch", "transformers"):
                require_extra(package, "vllm" if package == "vllm" else "hf")
            name = self.name.removeprefix("hf/")
            try:
                self._checkpoint = find_checkpoint(name, options.revision, options.trust_remote_code)
            except UsageError as error:
                raise UsageError(f"{self.name}: {error}") from None
        return self._checkpoint

    def _found_adapter(self) -> Adapter | None:
        if (name := self.options.adapter) and self._adapter is None:
            if self.options.backend != "vllm":
                require_extra("peft", "hf")
            try:
                self._adapter = find_adapter(name)
            except UsageError as error:
                raise UsageError(f"{self.name}: the adapter {name}: {error}") from None
        return self._adapter

    def _check_extra_body(self, settings: Mapping[str, Any]) -> None:
        try:
            ExtraBody(**settings.get("extra_body", {}))
        except ValidationError as error:
            raise UsageError(
                f"{self.name}: extra_body cannot have this {error.errors()[0]['loc'][0]}. It takes "
                "top_k, a whole number from 1; min_p, from 0 to 1; repetition_penalty, above 0; "
                "and chat_template_kwargs, a mapping."
            ) from None
