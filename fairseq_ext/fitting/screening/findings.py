"""What the checks find in the splits of DATA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.screening.languages import Languages
from fairseq_ext.fitting.screening.leaks import find_leaks, sentence_key
from fairseq_ext.fitting.screening.slips import find_slips
from fairseq_ext.fitting.screening.stretches import Pair, Stretch
from fairseq_ext.tuning.checks import decoder_text

# The splits whose words help to check each one. Nothing is learned from `test`.
_TEACHERS = {"valid": ["train"], "test": ["valid", "train"], "train": ["valid"]}


@dataclass
class Findings:
    """The findings for one split."""

    lines: int
    flaws: list[list[Stretch]]  # For each of its versions of the references.
    leaks: list[int]  # Of `train`: the other lines to leave out, since they are in a judged split.
    seen: int  # Of a judged split: how many of its sentences training still sees.

    @property
    def flawed(self) -> set[int]:
        stretches = (stretch for version in self.flaws for stretch in version)
        return {line for stretch in stretches for line in range(stretch.start, stretch.stop)}


def examine(splits: Sequence[Split], *, only_leaks: bool = False) -> dict[str, Findings]:
    """Check the splits for flaws and leaks, and return the findings by split.

    The judged splits come first.
    """
    versions = {split.name: _read(split) for split in splits}
    texts = {name: each[0] for name, each in versions.items()}
    languages = None if only_leaks else Languages.of(*texts.values())
    found = {}
    for name, each in versions.items():
        others = [pair for other in _TEACHERS[name] for pair in texts.get(other, ())]
        flaws = [[] if only_leaks else _find_flaws(pairs, others, languages) for pairs in each]
        found[name] = Findings(len(texts[name]), flaws, [], 0)
    if "train" in texts:
        if not all(split.has_sources for split in splits):  # The references must tell, then.
            texts = {name: [Pair(p.reference, "") for p in pairs] for name, pairs in texts.items()}
        _count_leaks(texts, found)
    return found


def _read(split: Split) -> list[list[Pair]]:
    """Return a split's pairs, once for each version of its references. A missing text is blank."""
    rows = [(n.source or "", n.references, decoder_text(n)) for n in split.files.lists]
    return [
        [
            Pair(
                source, "".join(references[version : version + 1]), text if split.has_lists else ""
            )
            for source, references, text in rows
        ]
        for version in range(max(1, *(len(references) for _, references, _ in rows)))
    ]


def _find_flaws(
    pairs: list[Pair], others: list[Pair], languages: Languages | None
) -> list[Stretch]:
    wrong = languages.find_flaws(pairs) if languages else []
    # Without a source, the decoder's translation shows where a reference belongs.
    rest = [Pair(pair.source or pair.translation, pair.reference) for pair in pairs]
    for stretch in wrong:
        rest[stretch.start : stretch.stop] = [Pair("", "")] * (stretch.stop - stretch.start)
    return sorted(wrong + find_slips(rest, others), key=lambda stretch: stretch.start)


def _count_leaks(texts: Mapping[str, list[Pair]], found: dict[str, Findings]) -> None:
    keys = {name: [sentence_key(pair.source) for pair in pairs] for name, pairs in texts.items()}
    own, flawed = keys.pop("train"), found["train"].flawed
    leaks = set(find_leaks(texts["train"], {key for each in keys.values() for key in each}))
    found["train"] = replace(found["train"], leaks=sorted(leaks - flawed))
    kept = {key for line, key in enumerate(own) if key and not (line in leaks or line in flawed)}
    for name, each in keys.items():
        found[name] = replace(found[name], seen=sum(key in kept for key in each))
