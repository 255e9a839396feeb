"""The splits of DATA that are translators' own files, and their copies as JSON lines."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import CONTEXT, Hypothesis, NBestList
from fairseq_ext.lists.past import PastTranslations, read_pairs
from fairseq_ext.lists.past.formats import has_known_suffix, is_table
from fairseq_ext.lists.past.reading import find_files

logger = logging.getLogger(__name__)

_NAMES = ("train", "valid", "test")


def files_by_split(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """A file such as `valid.tmx` is that split. Without one for `train`, all others are."""
    found: dict[str, list[Path]] = defaultdict(list)
    others: list[Path] = []
    for path in find_files(paths):
        name = _split_of(path) if path in paths or path.parent in paths else None
        (found[name] if name else others).append(path)
    if others and "train" in found:
        logger.warning(
            f"{others[0]} is not read, since {found['train'][0]} is the training split. "
            f"To train on {counted(len(others), 'such file')} too, rename {found['train'][0].name}."
        )
    elif others:
        found["train"] = others
    return dict(found)


def files_beside_lines(folder: Path, name: str) -> list[Path]:
    """Return a split's files in a folder of plain lines or lists. Its tables may hold scores."""
    named = (path for path in sorted(folder.glob(f"{name}.*")) if has_known_suffix(path))
    return [path for path in named if not is_table(path)]


def read_splits(
    files: Mapping[str, list[Path]], languages: LanguagePair
) -> dict[str, PastTranslations]:
    """The training files settle the languages for the other splits."""
    found = {}
    for name in (name for name in _NAMES if name in files):
        found[name] = past = read_pairs(files[name], languages)
        if not past.pairs:
            remedy = "Give translations that have been reviewed. Fuzzy ones and drafts do not count"
            raise InputError("holds no approved translation", remedy, path=past.files[0])
        languages = past.languages
    return found


def copy_as_lists(name: str, past: PastTranslations, space: Workspace) -> Path:
    """Return a folder with the pairs as NAME.jsonl. It changes only if they do."""
    output = space.work / "data" / f"{name}.jsonl"
    known_by = [asdict(past.languages), [path.suffixes for path in past.files]]
    space.run(Step("", output, past.files, known_by, lambda _: write_lines(output, _lines(past))))
    return output.parent


def _lines(past: PastTranslations) -> Iterator[str]:
    for index, (source, translation, context) in enumerate(past.pairs):
        extra = {CONTEXT: context} if context else {}
        nbest = NBestList(index, [Hypothesis(translation)], source, [translation], extra=extra)
        yield f"{to_json(nbest)}\n"


def _split_of(path: Path) -> str | None:
    name = path.name.partition(".")[0]
    return name if name in _NAMES else None
