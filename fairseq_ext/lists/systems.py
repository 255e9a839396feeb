"""A pool: the outputs of several systems, each in its own file and known by its name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from os import fspath
from pathlib import Path

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.formats.base import Located
from fairseq_ext.lists.leftovers import check_is_plain
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.sentences import OUTPUT_KEYS, SOURCE_KEYS, SentenceFile, read_versions

Systems = Sequence[StrPath] | Mapping[str, StrPath]
_PARTS = re.compile(r"[^./_-]+|.")


def name_systems(systems: Systems) -> dict[str, StrPath]:
    """By `NAME=FILE`, or the file's stem, or else by what sets its path apart from the others."""
    if isinstance(systems, Mapping):
        return dict(systems)
    pairs = [_split_name(fspath(path)) for path in systems]
    names = [name or Path(path.removesuffix(".gz")).stem for name, path in pairs]
    if len(set(names)) < len(names):
        parts = distinct_parts([path for _, path in pairs])
        names = [
            pair[0] or part or stem for pair, part, stem in zip(pairs, parts, names, strict=True)
        ]
    named: dict[str, StrPath] = {}
    for number, (name, (_, path)) in enumerate(zip(names, pairs, strict=True), 1):
        name = name.encode(errors="replace").decode()  # A file name need not be Unicode.
        named[f"{name}#{number}" if name in named else name] = path
    return named


def _split_name(word: str) -> tuple[str, str]:
    name, equals, path = word.partition("=")
    return (name, path) if equals and "/" not in name and not Path(word).exists() else ("", word)


def distinct_parts(names: Sequence[str]) -> list[str]:
    """Without the words that all begin or end with: `a` and `b` for `dev.a.de` and `dev.b.de`."""
    parts = [_PARTS.findall(name) for name in names]
    for end in (0, -1):
        while all(parts) and len({each[end] for each in parts}) == 1:
            for each in parts:
                each.pop(end)
    return ["".join(each) for each in parts]


def read_systems(
    systems: Systems, text_key: str | None, *, is_plain: bool
) -> dict[str, SentenceFile]:
    """A file of WMT's may hold several, which go by the names that it gives them."""
    found = {}
    for name, path in name_systems(systems).items():
        versions = read_versions(path, () if is_plain else OUTPUT_KEYS, text_key)
        for system in versions:
            own = system.author if len(versions) > 1 else name
            if own in found:
                raise InputError(f"a system is named {own} already", "Rename one", path=system.name)
            if system.records is None:
                sample = [system[index] for index in range(min(system.filled, 500))]
                check_is_plain(sample, system.name, is_forced=is_plain)
            found[own] = system
    return found


def combine_systems(systems: Mapping[str, SentenceFile], expected: int) -> Iterator[Located]:
    longest = max(systems.values(), key=lambda system: system.filled)
    count = max(longest.filled, min(expected, *map(len, systems.values())))
    for system in systems.values():
        if not system.fits(count):
            raise InputError(
                f"has {counted(len(system), 'line')}, but {longest.name} has {count:,}",
                "Give each system one line for each source",
                path=system.name,
            )
    for index in range(count):
        nbest = NBestList(index, [])
        for name, system in systems.items():
            extra = system.records[index] if system.records else {}
            if key := next((key for key in SOURCE_KEYS if isinstance(extra.get(key), str)), None):
                nbest.source = extra.pop(key).encode(errors="replace").decode()
            for key in ("document", "domain"):
                if isinstance(extra.get(key), str):
                    setattr(nbest, key, extra.pop(key).encode(errors="replace").decode())
            for key in extra.keys() & {"text", "system", "score", "features"}:  # Ours mean more.
                extra[f"own_{key}"] = extra.pop(key)
            nbest.hypotheses.append(Hypothesis(system[index], system=name, extra=extra))
        yield index + 1, nbest
