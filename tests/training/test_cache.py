import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fairseq_ext import InputError
from fairseq_ext.parallel import parallel_map
from fairseq_ext.training.cache import cached_columns


def chunks():
    for sizes in ([2, 0], [3]):
        yield {"rows": np.ones((sum(sizes), 2)), "row_sizes": np.array(sizes), "none": np.zeros(0)}


def never():
    raise AssertionError("built twice")


def test_chunks_are_joined_and_built_once(tmp_path):
    cached_columns(tmp_path, ["key"], chunks)
    columns = pickle.loads(pickle.dumps(cached_columns(tmp_path, ["key"], never)))
    assert columns["row_offsets"].tolist() == [0, 2, 2, 5]
    assert columns["rows"].tolist() == [[1, 1]] * 5 and len(columns["none"]) == 0


def test_two_runs_share_one_build(tmp_path):
    builds = []

    def slow():
        builds.append(time.sleep(0.2))
        return chunks()

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: cached_columns(tmp_path, ["key"], slow), range(2)))
    assert len(builds) == 1 and [len(columns["rows"]) for columns in results] == [5, 5]


def test_a_failed_or_damaged_build_is_made_again(tmp_path):
    def interrupted():
        yield next(chunks())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_columns(tmp_path, ["key"], interrupted)
    (cached_columns(tmp_path, ["key"], chunks).folder / "rows").write_bytes(b"cut")
    assert cached_columns(tmp_path, ["key"], chunks)["rows"].shape == (5, 2)


def test_a_changed_byte_is_noticed(tmp_path):
    path = cached_columns(tmp_path, ["key"], chunks).folder / "rows"
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert cached_columns(tmp_path, ["key"], chunks)["rows"].tolist() == [[1, 1]] * 5


def test_an_unusable_cache_folder_names_the_flag(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--cache-dir"):
        cached_columns(tmp_path / "file/cache", ["key"], chunks)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("count", [0, 1, 50])
def test_parallel_map_keeps_the_order(count):
    assert list(parallel_map(str, range(count), 2)) == [str(number) for number in range(count)]
