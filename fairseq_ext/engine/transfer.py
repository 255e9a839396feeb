"""Batches on their way from a worker process to a device, without the host waiting for it."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


class TensorBatch:
    """For a dataclass of a few flat tensors, which may hold further ones like it."""

    def to(self, device: torch.device) -> Self:
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        """torch's data loader calls this. It does not look into a dataclass by itself."""
        return self._map(lambda tensor: tensor.pin_memory())

    def __reduce__(self) -> tuple[Any, ...]:
        """Tensors travel as arrays: in shared memory, each would hold a file descriptor."""
        values = self._values()
        arrays = {name: v.cpu().numpy() for name, v in values.items() if isinstance(v, Tensor)}
        return _rebuild, (type(self), values | arrays, list(arrays))

    def _values(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _map(self: Any, change: Callable[[Tensor], Tensor]) -> Any:
        changed = {
            name: change(value) if isinstance(value, Tensor) else value._map(change)
            for name, value in self._values().items()
            if isinstance(value, Tensor | TensorBatch)
        }
        return replace(self, **changed)


def _rebuild(kind: type[TensorBatch], values: dict[str, Any], tensors: list[str]) -> TensorBatch:
    return kind(**values | {name: torch.from_numpy(values[name]) for name in tensors})


def on_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A plain `to` would make the host wait until the device has done all its earlier work."""
    return torch.as_tensor(values).to(device, non_blocking=True)


def fetch_later(tensor: Tensor) -> Callable[[], np.ndarray]:
    """Start the copy to the host. The result waits for that, and not for work that came after."""
    copy = tensor.to("cpu", non_blocking=tensor.is_cuda)
    copied = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def fetch() -> np.ndarray:
        if copied is not None:
            copied.synchronize()
        return copy.double().numpy()

    return fetch
