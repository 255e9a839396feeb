"""Absolute paths cut to their ends, since a report is passed on to other people."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_PATH = re.compile(
    r"""(?<![^\s=:'"])/(?!/)(?P<folders>(?:[^/\s'"]+(?: (?!-)[^/\s'"=]+)*/(?=[^/\s]))+)"""
    r"""(?=(?P<name>[^/\s'"),;]*))"""
)

Folders = tuple[str, ...]


class PathShortener:
    """Cuts a text's paths to their names, and the folders that tell those of one name apart.

    It remembers the paths that it has seen. It never shows a top folder or a home folder.
    """

    def __init__(self) -> None:
        self._seen: dict[str, set[Folders]] = defaultdict(set)  # By the file's name.

    def __call__(self, text: str) -> str:
        return _PATH.sub(self._shorten, text)

    @property
    def has_namesakes(self) -> bool:
        return any(len(places) > 1 for places in self._seen.values())

    def _shorten(self, path: re.Match[str]) -> str:
        own, places = _public_folders(path["folders"]), self._seen[path["name"].rstrip(".:")]
        places.add(own)
        others, shown = places - {own}, 0
        while others and shown < len(own):
            shown += 1
            others = {other for other in others if other[-shown:] == own[-shown:]}
        return "/".join(["…", *own[len(own) - shown :], ""])


def _public_folders(folders: str) -> Folders:
    """Return the folders below the top one, or below the home folder that they lie in."""
    parts = tuple(folders.strip("/").split("/"))
    hidden = 2 if parts[0] in ("home", "Users") else 1
    with suppress(RuntimeError):  # A user in a container may have no home.
        if parts[: len(home := Path.home().parts[1:])] == home:
            hidden = max(hidden, len(home))
    return parts[hidden:]
