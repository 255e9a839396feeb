"""CUDA's rules for torch's functions, which the CPU then computes."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.gpu.pretended.card import DEVICE

_ON_THE_CARD = {"device": DEVICE, "is_cuda": True, "is_cpu": False, "get_device": 0}
_MOVES = {"to", "cuda", "cpu", "type_as", "as_tensor", "asarray", "pin_memory"}
# These take tensors of any devices, and their result is where the first one is.
_MIXING = {"copy_", "module_load", "view_as", "expand_as", "reshape_as", "new_tensor", "data"}
_MIXING |= {"_has_compatible_shallow_copy_type", "is_set_to", "tensor_split", "__deepcopy__"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# The lengths of a recurrent network's sequences stay on the host.
_RECURRENT = {"_pack_padded_sequence", "_pad_packed_sequence", "lstm"}
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "linear"}
_CPU_LIBRARIES = ("mkldnn.", "mkl.", "onednn.", "quantized.")


class CudaRules(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = _name(function), dict(kwargs or {})
        if function is torch.device:
            return function(*args, **kwargs)
        if name == "_parse_to":  # A module's `to`, which may be given a tensor.
            device, *rest = function(*args, **kwargs)
            return (DEVICE if any(map(self.holds, _tensors(args))) else device, *rest)
        if name in _MOVES:
            return self._move(name, function, args, kwargs)
        if function is torch.autograd.grad:  # Each gradient is where its input is.
            pairs = zip(function(*args, **kwargs), args[1], strict=True)
            return tuple(self.place(own) if self.holds(of) else own for own, of in pairs)
        inputs = _tensors([args, kwargs])
        held = [tensor for tensor in inputs if self.holds(tensor)]
        if kwargs.get("device") is not None:
            to_card = self._names_card(kwargs["device"])
            result = function(*args, **kwargs | ({"device": "cpu"} if to_card else {}))
            return self.place(result) if to_card else result
        if not held or (name == "tensor" and not torch.is_tensor(args[0])):
            return function(*args, **kwargs)
        if name in _ON_THE_CARD:
            return _ON_THE_CARD[name]
        if name == "data_ptr":  # C code that reads it crashes, as it would with a GPU's address.
            return function(*args) | 1 << 62
        try:
            self._check(name, function, args, inputs)
        except (RuntimeError, TypeError) as error:
            self.card.refusals.append(str(error))
            raise
        if name == "_flash_attention_forward":
            function = _flash_attention
        with _autocast():
            result = function(*args, **kwargs)
        if name in _READS or _tensors(result):
            self.card.start()
        if name in _RECURRENT:
            self.place([tensor for tensor in result if tensor.is_floating_point()])
        elif self.holds(inputs[0]) or name not in _MIXING | _INDEXING:
            self.place(result)
        return result

    def holds(self, tensor):
        return self.card.holds(_storage(tensor))

    def place(self, result):
        """Put the tensors in `result` on the card, without a copy."""
        for tensor in _tensors(result):
            if not tensor.is_meta:
                self.card.take(_storage(tensor))
        return result

    def _names_card(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type == "cuda" and device.index:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return device.type == "cuda"

    def _move(self, name, function, args, kwargs):
        source, *rest = args
        was_held = torch.is_tensor(source) and self.holds(source)
        if name in ("cuda", "cpu", "pin_memory"):
            result, to_card = source, name == "cuda"
        elif rest and torch.is_tensor(rest[0]):
            result, to_card = function(*args, **kwargs), self.holds(rest[0])
        else:
            is_first = rest and isinstance(rest[0], str | int | torch.device)
            device = rest[0] if is_first else kwargs.get("device")
            to_card = was_held if device is None else self._names_card(device)
            if to_card and is_first:
                rest[0] = "cpu"
            elif to_card and device is not None:
                kwargs["device"] = "cpu"
            result = function(source, *rest, **kwargs)
        if to_card != was_held or name == "pin_memory":
            self.card.start()
            result = result.clone()
        return self.place(result) if to_card else result

    def _check(self, name, function, args, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        is_for_cpus = isinstance(function, torch._ops.OpOverloadPacket | torch._ops.OpOverload)
        is_for_cpus = is_for_cpus and str(function).startswith(_CPU_LIBRARIES)
        if is_for_cpus or (name in _PRODUCTS and not inputs[0].is_floating_point()):
            raise NotImplementedError(f"CUDA has no {name} for {inputs[0].dtype}")
        if name in _MIXING:
            return
        if name == "multi_head_attention_forward":  # fairseq fills an unused argument with nothing.
            inputs = [tensor for tensor in inputs if tensor.numel()]
        if name in _RECURRENT:
            inputs = [tensor for tensor in inputs if tensor.is_floating_point()]
        if name in _INDEXING:
            indices = [index for index in _tensors(args[1]) if index.ndim]
            if not indices:  # A slice is assigned to as by `copy_`.
                return
            # The host may hold the indices into a device's tensor.
            inputs = [args[0], *filter(self.holds, indices), *_tensors(args[2:])]
        # The host may also hold a single number, unless it is written to.
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        bound = [t for t in inputs if t.ndim or self.holds(t) or (is_in_place and t is args[0])]
        if len({self.holds(tensor) for tensor in bound}) > 1:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu"
            )


def _name(function):
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name in ("__get__", "__set__") else name


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return []


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _autocast():
    """The CPU's autocast stands in for CUDA's."""
    if not torch.is_autocast_enabled("cuda"):
        return nullcontext()
    return torch.autocast("cpu", torch.get_autocast_dtype("cuda"), cache_enabled=False)


def _flash_attention(query, key, value, offsets, key_offsets, _, __, dropout, causal, ___, scale):
    """FlashAttention on sequences laid end to end, for which a CPU has no kernel."""
    if query.element_size() != 2 or offsets.dtype != torch.int32:
        raise RuntimeError("FlashAttention takes 16-bit heads and int32 offsets")
    cuts = (offsets, key_offsets, key_offsets)
    parts = (
        heads.transpose(0, 1).split(cut.diff().tolist(), 1)
        for heads, cut in zip((query, key, value), cuts, strict=True)
    )
    mixed = [
        F.scaled_dot_product_attention(*own, dropout_p=dropout, is_causal=causal, scale=scale)
        for own in zip(*parts, strict=True)
    ]
    return (torch.cat(mixed, 1).transpose(0, 1),)
