import hashlib
import time
from unittest.mock import Mock

import pytest

from fairseq_ext.files import atomic_output, content_hash


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(RuntimeError), atomic_output(tmp_path / "out") as file:
        file.write(b"new")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_link_is_written_through_and_the_mode_is_kept(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_output(tmp_path / "link") as file:
        file.write("größer\n".encode())
    assert (tmp_path / "real").read_bytes() == "größer\n".encode()
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_folders_hash_follows_the_names_and_contents_of_its_files(tmp_path):
    (tmp_path / "sub").mkdir()
    hashes = []
    for name, content in [("a", "1"), ("a", "2"), ("sub/b", "3"), (".hidden", "4")]:
        (tmp_path / name).write_text(content)
        hashes.append(content_hash(tmp_path))
    assert len(set(hashes)) == 3 and hashes[2] == hashes[3]


def test_a_file_is_hashed_again_only_if_it_is_new_or_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(hashlib, "file_digest", reads := Mock(wraps=hashlib.file_digest))
    (path := tmp_path / "weights").write_text("old")
    changed = path.stat().st_ctime
    for age, count in [(0, 2), (60, 3)]:
        monkeypatch.setattr(time, "time", Mock(return_value=changed + age))
        assert content_hash(path) == content_hash(path) and reads.call_count == count
    time.sleep(0.05)  # For the file system's clock.
    path.write_text("new")
    assert content_hash(path) == hashlib.sha256(b"new").hexdigest()
