"""Without a GPU: a training step on torch's `meta` device takes the branches that a GPU takes.

It computes no numbers, so a step that read one on the host would fail. Its operations can be
counted, and a tensor that is left behind on the CPU shows.
"""

import pickle
from collections import Counter
from dataclasses import fields, is_dataclass, replace
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data._utils.pin_memory import pin_memory

import fairseq_ext
from tests.lm.models import save_tiny_lm
from tests.recipes import BY_NAME, NEXT_TOKEN_FLAGS, RECIPES, lists
from tests.runs import Runs
from tests.support import save_tiny_encoder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def variant(name, of, flags, save_model=None):
    def prepare(folder):
        lists(folder)
        save_model(folder / "other")

    recipe = BY_NAME[of]
    flags = f"{recipe.flags} {flags}" + " --hf-model other" * bool(save_model)
    return replace(
        recipe, name=name, flags=flags, prepare=prepare if save_model else recipe.prepare
    )


PAIRS = variant(
    "pairs",
    "neural",
    "--encoding pair --joint-layers 0 --dropout 0.1",
    lambda folder: save_tiny_encoder(folder, num_hidden_layers=12),
)
CASES = [
    *RECIPES,
    PAIRS,
    variant("documents", "lm", "--pack lines --isolate-documents"),
    variant("linearized-documents", "linearized", "--pack lines --isolate-documents"),
    variant("linearized-next-token", "linearized", NEXT_TOKEN_FLAGS),
    variant("causal-translator", "translator", "--prompt {source}", save_tiny_lm),
]


class Launches(TorchDispatchMode):
    """What a GPU would be asked to do. It enforces CUDA's rules, which `meta` does not."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        result = function(*args, **kwargs)
        inputs = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim]
        if any(torch.is_tensor(t) and t.is_meta for t in tree_leaves(result)):
            if any(tensor.is_cpu for tensor in inputs):
                assert kwargs.get("non_blocking"), f"the host would wait in {function}"
                name = "copy from the host"
            self.counts[name] += not function.is_view
        return result


class Step:
    def __init__(self, recipe, folder):
        fairseq_ext.register()
        arguments = Runs.prepared(recipe, folder).arguments("out")
        cfg = convert_namespace_to_omegaconf(
            options.parse_args_and_arch(options.get_training_parser(), arguments)
        )
        task = tasks.setup_task(cfg.task)
        self.model, self.criterion = (
            task.build_model(cfg.model),
            task.build_criterion(cfg.criterion),
        )
        task.load_dataset("train")
        self.dataset = task.dataset("train")

    def batch(self, size):
        return self.dataset.collater([self.dataset[i % len(self.dataset)] for i in range(size)])

    def launches(self, size):
        sample = self.batch(size)
        with Launches() as launches:
            loss, _, _ = self.criterion(self.model, utils.move_to_cuda(sample, "meta"))
            loss.backward()
        assert loss.dtype == torch.float32
        assert all(p.grad is not None for p in self.model.parameters() if p.requires_grad)
        self.model.zero_grad()
        return launches.counts


@pytest.fixture(params=CASES, ids=lambda recipe: recipe.name)
def step(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Moving to CUDA keeps each parameter's identity. Moving to `meta` does only with this.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    return Step(request.param, tmp_path)


@pytest.mark.slow
def test_a_step_never_waits_and_its_operations_do_not_grow_with_the_batch(step, monkeypatch):
    monkeypatch.setattr("fairseq_ext.models.lm.model.SMALL_BATCH_TOKENS", 0)
    autocast = torch.autocast  # It knows no `meta`.
    monkeypatch.setattr(torch, "autocast", lambda device_type, **flags: autocast("cpu", **flags))
    step.criterion(step.model, step.batch(2))  # A model is probed once, with real numbers.
    for module in (step.model, step.criterion):
        module.half().to("meta").train()
    # A teacher follows its student to the device.
    step.criterion(step.model, utils.move_to_cuda(step.batch(2), "meta"))
    few, many = step.launches(8), step.launches(64)
    assert few == many
    assert many["copy from the host"] <= 30
    assert many.total() <= 2000, many


@pytest.mark.parametrize("step", [PAIRS], indirect=True, ids=["pairs"])
def test_pairs_attend_without_padding_in_one_call_for_each_layer(step):
    step.model.half().to("meta").train()
    counts = step.launches(64)
    assert counts["_flash_attention_forward"] == counts["_flash_attention_backward"] == 12


def tensors(value):
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors(part)]
    return [value] * torch.is_tensor(value)


def test_a_batch_is_a_few_tensors_that_are_pinned_and_survive_a_workers_pipe(step, monkeypatch):
    sample, pinned = step.batch(64), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t, *_: pinned.append(t) or t)
    pin_memory(sample)
    assert len(pinned) == len(tensors(sample)) == len(tensors(step.batch(8))) <= 30
    copy = pickle.loads(ForkingPickler.dumps(sample))
    torch.testing.assert_close(tensors(copy), tensors(sample))
    assert sum(tensor.is_shared() for tensor in tensors(copy)) <= 4  # Each holds a descriptor.
