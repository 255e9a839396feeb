"""One copy of a model's weights on a device, however many writers and judges use them.

Each user has its own modules, in which it may replace layers. Only the parameters are shared, so
none may change their values.
"""

from collections.abc import Mapping
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from fairseq_ext.models.identity import model_stamp
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.turns import taking_turn

_in_use: WeakValueDictionary[tuple[object, ...], nn.Parameter] = WeakValueDictionary()


@taking_turn()
def share(
    model: nn.Module,
    origin: ModelSpec,
    device: torch.device,
    borrowed: Mapping[Tensor, tuple[ModelSpec, str]],
) -> None:
    """Move a model that was read from `origin` to the device, and reuse the weights already there.

    `borrowed` has the parameters that are another model's, with that model and their names in it.
    """
    device = torch.empty(0, device=device).device  # With its index.
    origins = {each.name: each for each in (origin, *(spec for spec, _ in borrowed.values()))}
    stamps = {name: model_stamp(each) for name, each in origins.items()}
    placed: dict[Tensor, nn.Parameter] = {}
    for name, weight in model.named_parameters():
        owner, name = borrowed.get(weight, (origin, name))
        key = (stamps[owner.name], type(model), name, weight.dtype, device)
        if (found := _in_use.get(key)) is None:
            found = _in_use[key] = nn.Parameter(weight.detach().to(device), weight.requires_grad)
        placed[weight] = found
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, placed[weight])
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(module, name, buffer.to(device))
