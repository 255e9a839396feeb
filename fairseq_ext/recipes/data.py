"""The splits of DATA: their files, and how much work they are."""

from dataclasses import asdict, dataclass
from os.path import commonprefix
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.reading import NBestFile
from fairseq_ext.recipes.steps import Workspace
from fairseq_ext.rerankers.split import NBestSplit, ReadingOptions
from fairseq_ext.training.split_files import find_file

_BYTES_OF_A_TOKEN = 4


@dataclass(frozen=True)
class Split:
    """Tokens are estimates. A prefix that hypotheses share is counted once."""

    name: str
    files: NBestSplit
    lists: int
    hypotheses: int
    largest_list: int
    has_sources: bool
    source_tokens: int
    reference_tokens: int
    hypothesis_tokens: int

    @property
    def has_lists(self) -> bool:
        """Otherwise it is parallel text."""
        return self.files.reads_hypotheses


def find_split(folder: Path, name: str, reading: ReadingOptions, space: Workspace) -> Split | None:
    """The files are read through, so that a fault in them shows before anything is trained."""
    has_lists = bool(find_file(folder / f"{name}.nbest")) or name == "valid"
    has_text = any(find_file(folder / f"{name}.{ending}") for ending in ("src", "ref", "ref0"))
    if not (has_lists or has_text):
        return None
    is_text = name == "train" and not has_lists  # Any other split without lists is refused.
    files = NBestSplit(
        str(folder), name, reading, needs_references=True, reads_hypotheses=not is_text
    )
    settings = [asdict(reading), is_text, bool(files.source)]
    facts = space.remember(name, files.paths, settings, lambda: _count(files.lists))
    return Split(name, files, **facts)


def _count(lists: NBestFile) -> dict[str, int]:
    sizes, sources, references, hypotheses, has_sources = [], 0, 0, 0, True
    for nbest in lists:
        if not nbest.references:
            if not nbest.hypotheses:
                continue
            raise InputError(f"list {nbest.id} has no reference", "Give it one", path=lists.name)
        texts = sorted(text.encode() for text in nbest.texts)
        sizes.append(len(texts))
        has_sources &= nbest.source is not None or not texts
        sources += len((nbest.source or "").encode())
        references += len(nbest.references[0].encode())
        shared = sum(len(commonprefix(pair)) for pair in zip(texts, texts[1:], strict=False))
        hypotheses += sum(map(len, texts)) - shared
    return {
        "lists": sum(size > 0 for size in sizes),
        "hypotheses": sum(sizes),
        "largest_list": max(sizes),
        "has_sources": has_sources,
        "source_tokens": sources // _BYTES_OF_A_TOKEN,
        "reference_tokens": references // _BYTES_OF_A_TOKEN,
        "hypothesis_tokens": hypotheses // _BYTES_OF_A_TOKEN,
    }
