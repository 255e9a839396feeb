"""Every repair to fairseq itself, each with its reason."""

import functools

from fairseq_ext.compat.checkpoints import repair_checkpoints
from fairseq_ext.compat.messages import repair_messages
from fairseq_ext.compat.precision import repair_precision
from fairseq_ext.compat.processes import repair_processes


@functools.cache
def repair_fairseq() -> None:
    repair_checkpoints()
    repair_messages()
    repair_precision()
    repair_processes()
