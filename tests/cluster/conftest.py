from functools import cache

import pytest

from tests.recipes import BY_NAME, ROWS
from tests.runs import Runs


@pytest.fixture(scope="session")
def runs_of(tmp_path_factory):
    return cache(lambda recipe: Runs.prepared(recipe, tmp_path_factory.mktemp(recipe.name)))


@pytest.fixture(params=ROWS)
def runs(request, runs_of):
    return runs_of(request.param)


@pytest.fixture
def ngram(runs_of):
    """The fastest recipe, for what does not depend on the model."""
    return runs_of(BY_NAME["ngram"])
