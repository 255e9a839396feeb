"""Finding the files of a split, each of which may be gzipped, and naming them by content."""

from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.files import content_hash


def find_file(plain: Path) -> Path | None:
    found = [path for path in (plain, Path(f"{plain}.gz")) if path.exists()]
    if len(found) == 2:
        raise InputError(f"stands beside {plain.name}.gz", "Remove one of the two", path=plain)
    return found[0] if found else None


def require_file(plain: Path, content: str) -> Path:
    if path := find_file(plain):
        return path
    raise InputError("no such file", f"Put {content} there, plain or as .gz", path=plain)


def file_key(path: Path) -> str:
    """The part of a cache key that stands for a file."""
    try:
        return content_hash(path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path=path) from None
