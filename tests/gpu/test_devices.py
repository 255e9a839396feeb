"""Without a GPU: a training step on torch's `meta` device takes the branches that a GPU takes.

It computes no numbers, but it shows a tensor that is left behind on the CPU.
"""

import pytest
import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from torch.fx.experimental import _config as meta_config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fairseq_ext
from tests.recipes import RECIPES
from tests.runs import Runs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class OneDevice(TorchDispatchMode):
    """CUDA's rule, which `meta` does not enforce: only scalars and indices may be on the CPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim]
        if function.overloadpacket.__name__ not in ("copy_", "index", "index_put", "index_put_"):
            assert len({tensor.device for tensor in tensors}) < 2, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "recipe", [r for r in RECIPES if r.runs_on_meta], ids=lambda recipe: recipe.name
)
def test_a_training_step_leaves_no_tensor_on_the_cpu(recipe, tmp_path, monkeypatch):
    fairseq_ext.register()
    monkeypatch.chdir(tmp_path)
    # Moving to CUDA keeps each parameter's identity. Moving to `meta` does only with this.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    arguments = Runs.prepared(recipe, tmp_path).arguments("out")
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )
    task = tasks.setup_task(cfg.task)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    task.load_dataset("train")
    batches = task.get_batch_iterator(task.dataset("train"), max_sentences=recipe.batch_size)
    sample = utils.move_to_cuda(batches.first_batch, "meta")
    for module in (model, criterion):
        module.half().to("meta").train()
    with OneDevice(), meta_config.patch(meta_nonzero_assume_all_nonzero=True):
        loss, _, _ = criterion(model, sample)
        loss.backward()
    assert loss.dtype == torch.float32
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
