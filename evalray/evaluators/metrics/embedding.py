"""Similarity of meaning, by a sentence-transformers model that each process loads once."""

import os
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evalray.core.errors import UsageError, check_number
from evalray.core.evaluator import NamedEvaluator
from evalray.core.extras import import_extra, require_extra
from evalray.core.score import Score
from evalray.evaluators.targets import Data, references, shown

_Encoded = tuple[np.ndarray, bool]
"""Unit vectors, and whether any of their texts was longer than the model reads."""


@dataclass(frozen=True)
class EmbeddingSimilarity(NamedEvaluator):
    """The cosine between the answer and the closest reference. With a `threshold`, it passes or fails."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    threshold: float | None = None
    name: str | None = field(default="embedding_similarity", kw_only=True)
    concurrency = 128
    version = "2"
    score_bounds = (-1, 1)

    def __post_init__(self) -> None:
        if not isinstance(self.model, str):
            raise UsageError(f"model is {shown(self.model)}. Give a name on Hugging Face, or a folder.")
        if self.threshold is not None:
            check_number("threshold", self.threshold, -1, 1, "a number from -1 to 1")

    def prepare(self) -> None:
        require_extra("sentence_transformers", "embeddings")
        if os.path.isdir(self.model):
            return
        try:
            import_extra("huggingface_hub", "embeddings").hf_hub_download(self.model, "config.json")
        except (OSError, ValueError) as error:
            raise UsageError(
                f'The embedding model "{self.model}" is no folder, and cannot be fetched: {error} '
                "Give its full name on Hugging Face, as OWNER/NAME."
            ) from error

    def evaluate(self, data: Data) -> Score:
        encoder = _encoders.setdefault(self.model, _Encoder(self.model))
        vectors, truncated = encoder.encode([data.answer, *references(data)])
        cosine = float(np.clip((vectors[1:] @ vectors[0]).max(), -1, 1))
        return Score(
            cosine,
            passed=None if self.threshold is None else cosine >= self.threshold,
            label="truncated" if truncated else None,
        )


class _Encoder:
    """The thread whose turn it is encodes the texts of all that wait, so batches form without a timer."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._model: Any = None
        self._turn = threading.Lock()
        self._waiting: deque[tuple[list[str], Future[_Encoded]]] = deque()

    def encode(self, texts: list[str]) -> _Encoded:
        result: Future[_Encoded] = Future()
        # Tokenizers refuse a lone surrogate, which would fail the whole batch.
        self._waiting.append(([text.encode(errors="replace").decode() for text in texts], result))
        with self._turn:
            if not result.done():
                self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])
        return result.result()

    def _serve(self, batch: list[tuple[list[str], Future[_Encoded]]]) -> None:
        distinct = list(dict.fromkeys(text for texts, _ in batch for text in texts))
        try:
            if self._model is None:
                self._model = import_extra("sentence_transformers", "embeddings").SentenceTransformer(
                    self._name
                )
            vectors = self._model.encode(distinct, normalize_embeddings=True, show_progress_bar=False)
            tokens = self._model.tokenizer(distinct, verbose=False)["input_ids"]
        except Exception as error:
            for _, result in batch:
                result.set_exception(error)
            return
        places = {text: place for place, text in enumerate(distinct)}
        for texts, result in batch:
            own = [places[text] for text in texts]
            result.set_result((vectors[own], any(len(tokens[n]) > self._model.max_seq_length for n in own)))


_encoders: dict[str, _Encoder] = {}
