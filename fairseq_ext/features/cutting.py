"""How judges treat a text that our writers took, but that is too long for them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fairseq_ext.lists.scorer import ScoringOptions

logger = logging.getLogger(__name__)
_OF_CUTS = logging.getLogger("fairseq_ext.engine.tokens")


def cutting(options: ScoringOptions) -> ScoringOptions:
    """Return the options with which a judge reads the start of such a text and goes on."""
    return replace(options, cut_long_texts=True)


class CutWarning:
    """Gives one warning of cut texts for a whole run, in place of each judge's own."""

    def __init__(self) -> None:
        self._is_given = False

    @contextmanager
    def at_most_once(self) -> Iterator[None]:
        _OF_CUTS.addFilter(self._replace)
        try:
            yield
        finally:
            _OF_CUTS.removeFilter(self._replace)

    def _replace(self, record: logging.LogRecord) -> bool:
        if not self._is_given:
            self._is_given = True
            logger.warning(
                "A text is too long for a model that judges the hypotheses, so that model reads "
                "only its start. The translation is not cut."
            )
        return False
