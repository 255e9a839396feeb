"""What the flags that several models share come to."""

from torch import nn

from fairseq_ext.errors import InputError, check_range


def set_dropout(network: nn.Module, rate: float | None) -> None:
    """For `--dropout`. Some models hold modules for it, and some plain numbers."""
    if rate is None:
        return
    check_range("--dropout", rate, 0, 1)
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, rate)


def parse_layers(flag: str, text: str | None) -> list[int] | None:
    """`0,5,11` as sorted, distinct numbers."""
    if text is None:
        return None
    try:
        return sorted({int(number) for number in text.replace(",", " ").split()})
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}", "Give layers' numbers from 0 with commas between, as in 0,5,11"
        ) from None
