"""A learned metric's scores, kept on disk by the texts and the model."""

import hashlib
import json
import logging
import sqlite3
import struct
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.models.learned_metrics.base import MetricModel
from fairseq_ext.store import Entry, checksum, prune, size_limit
from fairseq_ext.tuning.metrics.learned import Triple

logger = logging.getLogger(__name__)

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TABLE = "CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, score REAL, checksum INTEGER)"


class CachedJudge:
    """A `Judge` that keeps a learned metric's scores on disk.

    A model's scores are one entry of the store. That entry grows, so each score has its own
    checksum.
    """

    def __init__(self, model: MetricModel) -> None:
        self.model = model
        self.needs_references = model.needs_references
        self.reads_references = model.reads_references
        self._known: dict[bytes, float] = {}
        self._is_usable, self._is_checked = True, False

    @property
    def signature(self) -> str:
        return self.model.signature

    def score(self, triples: Sequence[Triple]) -> np.ndarray:
        keys = [hashlib.sha256(json.dumps(triple).encode()).digest()[:16] for triple in triples]
        by_key = dict(zip(keys, triples, strict=True))
        if unknown := [key for key in by_key if key not in self._known]:
            self._warn_of_faults(triples)
            self._exchange(unknown, {})
            missing = [key for key in unknown if key not in self._known]
            scores = self.model.score([by_key[key] for key in missing]).tolist()
            self._exchange([], dict(zip(missing, scores, strict=True)))
        return np.array([self._known[key] for key in keys])

    def _warn_of_faults(self, triples: Sequence[Triple]) -> None:
        if not self._is_checked:
            self._is_checked, step = True, len(triples) // 200 + 1
            sample = [NBestList(0, [Hypothesis(t.hypothesis)], t.source) for t in triples[::step]]
            for fault in self.model.faults(sample):
                logger.warning(f"{self.model.name}: {fault}")

    def _exchange(self, wanted: list[bytes], new: dict[bytes, float]) -> None:
        """Fetch what the file has of the wanted scores, and store the new ones."""
        self._known |= new
        if not (self._is_usable and (wanted or new)):
            return
        try:
            path = self._entry.hold() / "scores.sqlite"
            try:
                self._known |= _query(path, wanted, new)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", None) not in _DAMAGED:
                    raise
                path.unlink(missing_ok=True)
                _query(path, [], new)
            if new:
                prune(self._entry.root, size_limit())
        except (OSError, sqlite3.Error) as error:
            self._is_usable = False
            logger.warning(
                f"{self._entry.root}: scores are not cached ({error}). "
                "Set XDG_CACHE_HOME to a folder that is writable and has room."
            )

    @cached_property
    def _entry(self) -> Entry:
        model = self.model
        known_by = (model.published.revision, model.precision, model.options.cut_long_texts)
        return Entry("scores", known_by)


def _query(path: Path, wanted: list[bytes], new: dict[bytes, float]) -> dict[bytes, float]:
    """Write the new scores, and return those of the wanted ones that are there and undamaged."""
    with closing(sqlite3.connect(path, timeout=60)) as file, file:
        file.execute(_TABLE)
        rows = [(key, score, _checksum(key, score)) for key, score in new.items()]
        file.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?, ?)", rows)
        return {
            key: score
            for key in wanted
            for _, score, check in file.execute("SELECT * FROM scores WHERE key = ?", (key,))
            if isinstance(score, float) and check == _checksum(key, score)
        }


def _checksum(key: bytes, score: float) -> int:
    return checksum(key + struct.pack("<d", score + 0.0))  # SQLite reads -0.0 back as 0.0.
