"""A learned metric's scores, kept on disk by the texts and the model."""

import hashlib
import json
import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from fairseq_ext.files import cache_folder
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.models.learned_metrics.base import MetricModel
from fairseq_ext.tuning.metrics.learned import Triple

logger = logging.getLogger(__name__)

FILE_NAME = "metric-scores.sqlite"
_VERSION = 2  # Part of every key. Raise it when the same model must give other scores.


class CachedJudge:
    def __init__(self, model: MetricModel) -> None:
        self.model, self._path = model, cache_folder() / FILE_NAME
        self.needs_references = model.needs_references
        self.reads_references = model.reads_references
        self._known: dict[bytes, float] = {}
        self._is_usable, self._is_checked = True, False

    @property
    def signature(self) -> str:
        return self.model.signature

    def score(self, triples: Sequence[Triple]) -> np.ndarray:
        about = [_VERSION, self.model.published.revision, self.model.precision]
        about.append(self.model.options.cut_long_texts)
        keys = [hashlib.sha256(json.dumps([about, t]).encode()).digest()[:16] for t in triples]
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
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as file, file:
                file.execute("CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, score REAL)")
                file.executemany("INSERT OR IGNORE INTO scores VALUES (?, ?)", new.items())
                for key in wanted:
                    self._known.update(file.execute("SELECT * FROM scores WHERE key = ?", (key,)))
        except (OSError, sqlite3.Error) as error:
            self._is_usable = False
            logger.warning(
                f"{self._path}: scores are not cached ({error}). Delete it, or set XDG_CACHE_HOME."
            )
