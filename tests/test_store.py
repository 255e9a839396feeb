"""The store's limit, its check for damage, and what pruning must leave alone."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from fairseq_ext import InputError, store
from fairseq_ext.store import Entry
from tests.support import ROOT

KEY, SIZE = "0123456789abcdef" * 2, 1_000_000


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """The default folder, with room for two entries."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("FAIRSEQ_EXT_CACHE_GB", str(2.5 * SIZE / 1e9))
    return tmp_path / "fairseq_ext"


def fill(folder):
    (folder / "file").write_bytes(bytes(SIZE))


def let_go(entry):
    os.close(store._held.pop(entry.folder / "users"))


def left_by_an_ended_process(name, kind="data", root=None, used_at=1):
    entry = Entry(kind, name, root)
    entry.make(fill)
    let_go(entry)
    os.utime(entry.folder, (used_at, used_at))
    return entry


def write_old(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(SIZE))
    for path in root.rglob("*"):
        os.utime(path, (0, 0))


def test_entries_of_all_kinds_share_the_limit_and_the_longest_unused_goes():
    first = left_by_an_ended_process(1, "prepared", used_at=1)
    second = left_by_an_ended_process(2, "scores", used_at=2)
    assert first.find()
    let_go(first)
    third = left_by_an_ended_process(3)
    assert [entry.folder.exists() for entry in (first, second, third)] == [True, False, True]


def test_this_process_keeps_all_that_it_uses_beyond_the_limit():
    folders = [Entry("data", number).make(fill) for number in range(4)]
    assert all((folder / "file").exists() for folder in folders)


def test_an_entry_is_kept_until_the_process_that_uses_it_is_killed(root):
    entry = left_by_an_ended_process("shared")
    program = "from fairseq_ext.store import Entry; print(bool(Entry('data', 'shared').find()))"
    command, pipe = [sys.executable, "-uc", f"{program}; input()"], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as user:
        assert user.stdout.readline() == "True\n"
        store.prune(root, 0)
        assert entry.folder.exists()
        user.kill()
    store.prune(root, 0)
    assert not list(root.iterdir())


def test_what_earlier_releases_left_is_pruned(root):
    names = [f"{KEY}/columns.json", f"prepared/{KEY}.0123abcd.pt", "metric-scores.sqlite"]
    write_old(root, [*names, f"converted/{KEY}/model.bin", f"ctranslate2/{KEY}/model.bin"])
    entries = [Entry("data", number) for number in range(2)]
    for entry in entries:
        entry.make(fill)
    kept = {path.relative_to(root).parts[0] for path in root.rglob("*") if path.is_file()}
    assert kept == {entry.folder.name for entry in entries}


def test_a_users_own_files_are_neither_counted_nor_deleted(tmp_path):
    own = tmp_path / "own"
    names = ["notes.txt", "metric-scores.sqlite", "fairseq_ext-data-mine/a", f"{KEY}/model.bin"]
    write_old(own, names)
    (own / f"fairseq_ext-data-{KEY}").symlink_to(own / KEY)
    before = set(own.rglob("*"))
    entries = [left_by_an_ended_process(number, root=own) for number in range(2)]
    assert all(entry.folder.exists() for entry in entries)
    store.prune(own, 0)
    assert set(own.rglob("*")) == before


@pytest.mark.parametrize("name", ["file", "checksums.json"])
@pytest.mark.parametrize("damage", ["changed", "cut", "lost"])
def test_a_damaged_entry_is_not_found_and_is_made_again(name, damage):
    entry = Entry("data", 1)
    path = entry.make(fill) / name
    if damage == "lost":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-1] + (b"!" if damage == "changed" else b""))
    assert entry.find() is None
    assert (entry.make(fill) / "file").read_bytes() == bytes(SIZE) and entry.find()


def test_another_release_of_a_library_has_entries_of_its_own(monkeypatch):
    monkeypatch.setattr(store, "_software", store._software.__wrapped__)
    folders = []
    for release in ("2.11.0+cpu", "2.11.0+cu128", "2.12.0+cpu"):
        monkeypatch.setattr(metadata, "version", lambda _, release=release: release)
        folders.append(Entry("data", 1).folder)
    assert folders[0] == folders[1] != folders[2]


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("FAIRSEQ_EXT_CACHE_GB", text)
    with pytest.raises(InputError, match="FAIRSEQ_EXT_CACHE_GB.*gigabytes"):
        Entry("data", 1).make(fill)
