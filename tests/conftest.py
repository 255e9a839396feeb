from subprocess import CompletedProcess

import pytest
import torch

from fairseq_ext.cli.main import main
from fairseq_ext.engine.memory import device_gib
from tests.gpu.pretended import pretended_cuda
from tests.support import WITHOUT_BERT, random_lists, save_tiny_encoder, write_split

collect_ignore = ["bert"] * WITHOUT_BERT


def pytest_addoption(parser):
    parser.addoption("--device", default="cuda", help="cpu runs tests/gpu without a GPU")


def pytest_collection_modifyitems(config, items):
    for item in items:
        stands_in = config.option.device == "cpu" and "launch" in item.fixturenames
        if item.get_closest_marker("gpu") and not (stands_in or torch.cuda.is_available()):
            item.add_marker(pytest.mark.skip(reason="torch finds no CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep prepared data and compiled kernels out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def card():
    """A pretended CUDA device. The test may change its `capacity` and `capability`."""
    with pretended_cuda() as card:
        yield card
    device_gib.cache_clear()


@pytest.fixture
def cuda(request):
    """The name of this machine's GPU, or of a pretended one."""
    refusals = [] if torch.cuda.is_available() else request.getfixturevalue("card").refusals
    yield "cuda"
    assert not refusals  # A search for a precision would catch them, and settle for float32.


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


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `fairseq-ext` in this process, in a folder that holds a valid and a test split."""
    monkeypatch.chdir(tmp_path)
    write_split(tmp_path, "valid", random_lists(80, seed=1))
    write_split(tmp_path, "test", random_lists(50, seed=2))

    def run(command, *more, status=0):
        capfd.readouterr()
        arguments = [*command.split(), *map(str, more)]
        result = CompletedProcess(arguments, main(arguments), *capfd.readouterr())
        assert result.returncode == status, result.stderr
        return result

    return run
