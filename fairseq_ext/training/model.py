"""The fairseq model around one of our networks, and the flags that several of them share."""

from typing import Any

from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from fairseq.modules import FairseqDropout
from fairseq.tasks import FairseqTask
from torch import nn

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.task import require_task


class NetworkModel(BaseFairseqModel):
    """The fairseq model around a network. Its --arch must be in a row of `FAMILIES`."""

    task_name = "nbest_reranking"  # The task that trains it.
    # What `--criterion attention_distillation` is for this model, if it can be a student.
    distillation_criterion: type[FairseqCriterion] | None = None

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

    @classmethod
    def build_model(cls, cfg: FairseqDataclass, task: FairseqTask) -> BaseFairseqModel:
        require_task(task, cls.task_name, f"--arch {cfg._name}")
        return task.build_described_model(
            cfg._name, lambda stored: cls(cls.build_network(cfg, stored))
        )

    @classmethod
    def build_network(cls, cfg: FairseqDataclass, stored: Description | None) -> nn.Module:
        """Build the network, from the `stored` description if training goes on from a checkpoint.

        Import transformers only in here: it takes seconds, which runs of other models are spared.
        """
        raise NotImplementedError

    def description(self) -> Description:
        return self.network.description()

    def forward(self, *inputs: object, **named_inputs: object) -> Any:
        return self.network(*inputs, **named_inputs)


def set_dropout(network: nn.Module, rate: float | None) -> None:
    """Apply `--dropout`. Some models hold modules for it, and some plain numbers."""
    if rate is None:
        return
    check_range("--dropout", rate, 0, 1)
    for module in network.modules():
        if isinstance(module, nn.Dropout | FairseqDropout):
            module.p = rate
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, rate)


def parse_layers(flag: str, text: str | None) -> list[int] | None:
    """Parse `0,5,11` into sorted, distinct numbers."""
    if text is None:
        return None
    try:
        return sorted({int(number) for number in text.replace(",", " ").split()})
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}", "Give layers' numbers from 0 with commas between, as in 0,5,11"
        ) from None
