"""What every kind of feature says about itself."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fairseq_ext.lists.scorer import Scorer, ScoringOptions

Options = Mapping[str, str]


@dataclass(frozen=True)
class Feature:
    """`load` gets the value and the options. It imports torch, if it must, only when called."""

    value: str  # What follows the `=`, as the help shows it. It is empty if nothing does.
    help: str
    load: Callable[[str, Options, ScoringOptions], Scorer]
    options: Options = field(default_factory=dict)  # Each with its help.
    options_are_files: bool = False  # Then the weights keep track of them, as of the model.
    parts: tuple[str, ...] = ()  # Its columns, if it has several.
    later_parts: tuple[str, ...] = ()  # Lists that an earlier release scored lack these.
    is_penalty: bool = False  # Then tuning gives it no negative weight.
    # Hypotheses at once: enough to sort into even batches, and few enough for a progress bar.
    chunk: int = 4096
    metric: Callable[[str], str] = lambda value: ""  # The one that it picks by, given its value.
    # The values with which it runs a model. Its option model= may name another.
    default_models: Options = field(default_factory=dict)
    is_named_by_value: bool = False
    tokenized_values: tuple[str, ...] = ()  # With these, tokenize= is the metric's by default.
    belongs_to_lists: bool = False  # Its value fits one set of lists only, so it is never reused.

    @property
    def is_model(self) -> bool:
        return self.value == "MODEL"


def ensemble_members(model: str) -> list[str]:
    """fairseq writes an ensemble as `a.pt:b.pt`. Any other model is its own one member."""
    return re.split(r"(?<=\.pt):", model)
