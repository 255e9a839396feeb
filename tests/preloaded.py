"""What the server in forking.py does once for all its forks."""

import gc
import warnings

import fairseq_cli.train  # First, as in the real command: it sets up logging.

# isort: split
import fairseq_cli.hydra_train
import fairseq_cli.validate  # noqa: F401
import peft  # noqa: F401
import torch._dynamo  # noqa: F401  # An optimizer's first step imports it.
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from transformers import (  # noqa: F401
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    BertForPreTraining,
    LlamaForCausalLM,
    RobertaForMaskedLM,
    XLMRobertaForMaskedLM,
)
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

# The first call of each fills tables.
get_checkpoint_conversion_mapping("bert")
with warnings.catch_warnings(action="ignore"):
    flags = options.parse_args_and_arch(options.get_training_parser(), ["DATA", "--arch", "lstm"])
    convert_namespace_to_omegaconf(flags)

gc.freeze()  # A collection in a fork would copy every page.
