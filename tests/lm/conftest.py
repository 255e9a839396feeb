from functools import cache

import pytest

from tests.lm.models import save_tiny_lm, write_text


@pytest.fixture(scope="session")
def lm_folder(tmp_path_factory):
    """Call it with a family's name."""
    return cache(lambda family="llama": save_tiny_lm(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def lines_folder(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("lines"))
