"""What this machine trains with, how much it holds, and about how long a model takes on it."""

import os
import time
from dataclasses import dataclass
from functools import cached_property

import psutil

from fairseq_ext.features.ranks import release_models
from fairseq_ext.lists.scorer import ScoringOptions

# What a model reaches of the rate of plain matrix products.
_SHARE_OF_PEAK_ON_A_CPU, _SHARE_OF_PEAK_ON_A_GPU = 0.7, 0.4
_SLOWDOWN_IN_BF16 = 1.7  # Of a CPU's training, where the steps between the products gain nothing.
_INT8_BESIDE_FP32, _INT8_BESIDE_BF16 = 0.42, 1.0  # The time of a search or of scoring on a CPU.
_MOST_TOKENS_A_SECOND = 1e5  # On a GPU. Beyond that, Python sets the pace.
# A GPU is done with a smaller product in the time that it takes to start it.
_WIDTH_ON_A_CPU, _WIDTH_ON_A_GPU = 1024, 8192


@dataclass
class Hardware:
    """The device that `fit` runs on. Only its properties import torch, which takes seconds."""

    options: ScoringOptions

    @cached_property
    def gpus(self) -> int:
        import torch

        from fairseq_ext.engine.precision import scoring_device

        device = scoring_device(self.options)
        if device.type != "cuda":
            return 0
        return torch.cuda.device_count() if device.index is None else 1

    @cached_property
    def trains_in_bf16(self) -> bool:
        from fairseq_ext.engine.precision import fast_precisions, scoring_device

        is_native = "bf16" in fast_precisions(scoring_device(self.options))
        return is_native and not self.forbids_bf16

    @cached_property
    def memory(self) -> int:
        """The bytes of one GPU, or without one of the machine."""
        import torch

        from fairseq_ext.engine.precision import scoring_device

        if self.gpus:
            return torch.cuda.get_device_properties(scoring_device(self.options)).total_memory
        return psutil.virtual_memory().total

    @property
    def keeps_adapters(self) -> bool:
        """Whether adapters run over one base model here, and are not each merged into a copy."""
        from fairseq_ext.engine.precision import merges_adapters, scoring_device

        return not merges_adapters(scoring_device(self.options))

    def bytes_of_a_weight(self, in_files: int) -> int:
        """Return a weight's bytes in scoring and writing, given those in the model's files."""
        import torch

        from fairseq_ext.engine.precision import device_and_dtype

        stored = torch.float32 if in_files == 4 else torch.bfloat16
        return device_and_dtype(self.options, lambda: stored)[1].itemsize

    @property
    def forbids_bf16(self) -> bool:
        """Whether the user ruled out bf16 and int8.

        Only that choice is part of a step's key, so that OUT can move to another machine.
        """
        return self.options.precision == "fp32"

    def flags(self, ranks: int) -> list[str]:
        flags = ["--distributed-world-size", str(ranks), *([] if self.gpus else ["--cpu"])]
        return [*flags, "--bf16"] if self.trains_in_bf16 else flags

    def hand_over(self) -> dict[str, str]:
        """Free every rank's GPU memory, and give the variables that show fairseq our device."""
        release_models()
        if not self.gpus:
            return {}
        import torch

        torch.cuda.empty_cache()
        index = self.options.device.partition(":")[2]
        if not index:
            return {}
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(index)] if visible else index}

    def seconds(self, parameters: float, tokens: float, *, learning: bool) -> float:
        """Estimate a model's time: two operations for a weight and a token, six in learning."""
        seconds = (6 if learning else 2) * parameters * tokens / self._operations_a_second
        if self.gpus:
            return max(seconds, tokens / _MOST_TOKENS_A_SECOND)
        if learning:
            return seconds * _SLOWDOWN_IN_BF16 if self.trains_in_bf16 else seconds
        if self.forbids_bf16:
            return seconds
        return seconds * (_INT8_BESIDE_BF16 if self.trains_in_bf16 else _INT8_BESIDE_FP32)

    @cached_property
    def _operations_a_second(self) -> float:
        import torch

        from fairseq_ext.engine.linear import linear
        from fairseq_ext.engine.precision import scoring_device

        dtype = torch.bfloat16 if self.trains_in_bf16 else torch.float32
        width = _WIDTH_ON_A_GPU if self.gpus else _WIDTH_ON_A_CPU
        share = _SHARE_OF_PEAK_ON_A_GPU if self.gpus else _SHARE_OF_PEAK_ON_A_CPU
        matrix = torch.ones(width, width, dtype=dtype, device=scoring_device(self.options))
        times = []
        for _ in range(5):
            start = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()
            times.append(time.perf_counter() - start)
        return share * 2 * width**3 / min(times)
