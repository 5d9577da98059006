"""Gives ids to cases that have none, and finds repeated ones, in eight bytes of memory for each hash."""

import pickle
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from evalray.datasets.blocks import Block
from evalray.datasets.records import Origin, shown

_HASH_DIGITS = 12
# A merge needs room for a second copy of what it merges.
_LONGEST_RUN = 1 << 20

Hashes = NDArray[np.int64]
Place = tuple[Origin, int]


class HashCounts:
    """A multiset of hashes, kept as sorted arrays of falling size."""

    def __init__(self) -> None:
        self._runs: list[Hashes] = []

    def add(self, hashes: Hashes) -> Hashes:
        """For each hash, how often it has been added before, in this call or an earlier one."""
        if not len(hashes):
            return hashes
        order = np.argsort(hashes, kind="stable")
        run = hashes[order]
        before = np.arange(len(run)) - np.searchsorted(run, run)
        for earlier in self._runs:
            starts = np.searchsorted(earlier, run)
            found = np.flatnonzero(earlier.take(starts, mode="clip") == run)
            before[found] += np.searchsorted(earlier, run[found], "right") - starts[found]
        while self._runs and len(self._runs[-1]) <= len(run) < _LONGEST_RUN:
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")
        self._runs.append(run)
        counts = np.empty_like(hashes)
        counts[order] = before
        return counts


class Ids:
    def __init__(self, ledger: IO[bytes]) -> None:
        """`ledger` is an empty scratch file. It is read when two ids have the same hash."""
        self._ledger = ledger
        self._contents = HashCounts()
        self._ids: HashCounts | None = None
        """None while every id has been made here, since those cannot repeat."""

    def assign(self, block: Block) -> list[str]:
        """The ids of the next rows. Raises DatasetError for one that is taken."""
        given, identities = block.table["given_id"], block.table["identity"]
        # Occurrences are counted by the shortened hash, so even rows that collide in it get distinct ids.
        short = [each[:_HASH_DIGITS] for each in identities.filter(given.is_null()).to_pylist()]
        before = self._contents.add(np.array([int(each, 16) for each in short], np.int64))
        ids = [f"{each}-{count}" for each, count in zip(short, (before + 1).tolist(), strict=True)]
        if len(ids) < len(block):
            made = iter(ids)
            ids = [id_ or next(made) for id_ in given.to_pylist()]
            if self._ids is None:
                self._ids = HashCounts()
                for earlier, _, _ in self._blocks():
                    self._ids.add(_hashes(earlier))
        pickle.dump((ids, block.origins, block.table["number"].to_numpy()), self._ledger)
        if self._ids and (seen := self._ids.add(_hashes(ids))).any():
            self._confirm({ids[index] for index in np.flatnonzero(seen)})
        return ids

    def _confirm(self, suspects: set[str]) -> None:
        first: dict[str, Place] = {}
        entries = (entry for block in self._blocks() for entry in zip(*block, strict=True))
        for id_, origin, number in entries:
            if id_ in first:
                raise origin.error(
                    number,
                    f'the id "{shown(id_)}" is also that of {Origin.place(*first[id_])}. '
                    "Give each row its own id, or choose another field with --id.",
                )
            if id_ in suspects:
                first[id_] = origin, number

    def _blocks(self) -> Iterator[tuple[list[str], list[Origin], NDArray[np.int64]]]:
        end = self._ledger.tell()
        self._ledger.seek(0)
        while self._ledger.tell() < end:
            yield pickle.load(self._ledger)


def _hashes(ids: list[str]) -> Hashes:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
