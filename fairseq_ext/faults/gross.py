"""The faults that make a hypothesis lose to any sound one, whatever the weights say."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from fairseq_ext.faults import chatter
from fairseq_ext.faults.copies import are_at_fault, is_copy, is_padded_copy, is_surely_kept
from fairseq_ext.faults.loops import is_loop
from fairseq_ext.lists.merging import PROPOSER_TOTAL
from fairseq_ext.lists.nbest import (
    FINISH_REASON,
    LOG_PROBABILITY,
    Hypothesis,
    NBestList,
    is_blocked,
    is_repaired,
    is_unfinished,
)
from fairseq_ext.text.markup import breaks_markup, without_markup
from fairseq_ext.text.words import folded_tokens

# Where every hypothesis has a fault, the least severe one wins.
SEVERITY = {"repaired": 1, "markup": 2, "unknown": 2, "cut_off": 3, "empty": 5, "blocked": 6}
SEVERITY |= dict.fromkeys(("copy", "loop", "refusal"), 4)

# As we, Hugging Face, fairseq, BERT and SentencePiece write a token that the vocabulary lacks.
_UNKNOWN_TOKEN = re.compile(r"\ufffd|<unk>|<UNK>|\[UNK\]|⁇")
_ENDS_A_SENTENCE = re.compile(r"[.!?…。！？؟।][\"'“”’»«)\]」』]*\s*$")
_CUT_SHARE, _CUT_CHARACTERS = 0.7, 8
_ALIKE = 0.5
_SHORTEST_WORD = 2  # `No.` may become `№`, and `N/A` a dash.


@dataclass
class GrossFaults:
    """Finds the gross faults in one list. A hypothesis is examined only when asked about.

    With `is_lenient`, only what the decoder itself has marked counts.
    """

    nbest: NBestList
    is_lenient: bool = False
    _found: dict[str, list[str]] = field(default_factory=dict)

    def of(self, index: int) -> list[str]:
        hypothesis = self.nbest.hypotheses[index]
        marked = ["blocked"] if is_blocked(hypothesis) else []
        if is_unfinished(hypothesis):
            is_refused = hypothesis.extra[FINISH_REASON] in ("refusal", "content_filter")
            marked.append("refusal" if is_refused else "cut_off")
        if is_repaired(hypothesis):
            marked.append("repaired")
        if self.is_lenient:
            return marked
        if hypothesis.text not in self._found:
            self._found[hypothesis.text] = self._in_text(hypothesis.text)
        return list(dict.fromkeys(marked + self._found[hypothesis.text]))

    def severity(self, index: int) -> int:
        """Return the severity of a hypothesis's worst gross fault, or 0 if it has none."""
        return max((SEVERITY[name] for name in self.of(index)), default=0)

    def _in_text(self, text: str) -> list[str]:
        if self._is_empty(text):
            return ["empty"]
        source = self.nbest.source
        found = {
            "copy": source is not None and self._is_untranslated(text, source),
            "loop": is_loop(text, source or ""),
            "refusal": self._is_refusal(text),
            "cut_off": source is not None and self._is_cut_off(text, source),
            "unknown": any(token not in (source or "") for token in _UNKNOWN_TOKEN.findall(text)),
            "markup": source is not None and breaks_markup(text, source),
        }
        return [name for name, is_there in found.items() if is_there]

    def _is_empty(self, text: str) -> bool:
        if (source := self.nbest.source) is not None:
            return is_empty(text, source)
        return not text.strip() and not self._most_are_blank

    def _is_untranslated(self, text: str, source: str) -> bool:
        if is_copy(text, source):
            return self._copies_are_faults
        return is_padded_copy(text, source) and self._most_have_translated

    def _is_refusal(self, text: str) -> bool:
        """Whether a hypothesis is a refusal.

        What looks like a refusal is a translation if it is much like a hypothesis that does not.
        """
        if not chatter.is_refusal(text, self.nbest.source or ""):
            return False
        words = set(folded_tokens(text))
        return all(
            2 * len(words & other) < _ALIKE * (len(words) + len(other)) for other in self._answers
        )

    def _is_cut_off(self, text: str, source: str) -> bool:
        """Whether a hypothesis stops in mid-sentence, well short of the list's finished ones."""
        last = text.rstrip()[-1:]
        if not (last.isalnum() or last in ",，、-") or not _ENDS_A_SENTENCE.search(source[-20:]):
            return False
        return len(text) < min(
            _CUT_SHARE * self._usual_length, self._usual_length - _CUT_CHARACTERS
        )

    @cached_property
    def _most_are_blank(self) -> bool:
        return 2 * sum(not text.strip() for text in self.nbest.texts) > len(self.nbest.hypotheses)

    @cached_property
    def _copies_are_faults(self) -> bool:
        source = self.nbest.source or ""
        copies = [is_copy(text, source) for text in self.nbest.texts]
        if is_surely_kept(copies, list(map(_log_probability, self.nbest.hypotheses)), source):
            return False
        return are_at_fault(copies, source, is_gross=True)

    @cached_property
    def _most_have_translated(self) -> bool:
        """Whether most hypotheses keep under half of the source's words."""
        known = set(folded_tokens(without_markup(self.nbest.source or "")))
        kept = (known.intersection(folded_tokens(without_markup(t))) for t in self.nbest.texts)
        return 2 * sum(2 * len(each) < len(known) for each in kept) > len(self.nbest.hypotheses)

    @cached_property
    def _answers(self) -> list[set[str]]:
        texts = (text for text in self.nbest.texts[:100] if not chatter.is_refusal(text, ""))
        return [set(folded_tokens(text)) for text in texts]

    @cached_property
    def _usual_length(self) -> float:
        source = self.nbest.source or ""
        odd = (is_copy, is_loop, chatter.is_refusal, chatter.has_preamble, chatter.has_note)
        whole = [text for text in self.nbest.texts if _ENDS_A_SENTENCE.search(text[-20:])]
        if 2 * len(whole) < len(self.nbest.hypotheses):  # Headlines and Thai have no stop.
            return 0
        return median(
            [len(t) for t in set(whole) if not any(test(t, source) for test in odd)] or [0]
        )


def _log_probability(hypothesis: Hypothesis) -> float:
    """Return a hypothesis's total log-probability, or else its decoder's score.

    That score is a mean, and so understates any lead.
    """
    totals = map(hypothesis.features.get, (LOG_PROBABILITY, "F0"))  # The second is Marian's.
    known = (*totals, hypothesis.extra.get(PROPOSER_TOTAL), hypothesis.score)
    return next((each for each in known if isinstance(each, float)), -math.inf)


def is_empty(text: str, source: str) -> bool:
    """Whether a hypothesis is blank, or has no letters or digits though its source has."""
    if not text.strip():
        return bool(source.strip())
    return not any(map(str.isalnum, text)) and sum(map(str.isalnum, source)) > _SHORTEST_WORD
