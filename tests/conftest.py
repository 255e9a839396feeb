import pytest
import torch

from tests.support import random_lists, save_tiny_encoder, write_split


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="torch finds no CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep prepared data and compiled kernels out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """No batch size or number of ranks divides its 37 validation lists."""
    folder = tmp_path_factory.mktemp("data")
    write_split(folder, "train", random_lists(96, seed=1))
    write_split(folder, "valid", random_lists(37, seed=2))
    return folder
