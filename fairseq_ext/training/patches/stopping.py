"""Ending training when a task asks for it."""

import sys
import threading
from typing import Any

from fairseq import checkpoint_utils

from fairseq_ext.training.patches.wrapping import Function, around

TRAINING_PROGRAM = "fairseq_cli.train"
_stop = threading.Event()
request_stop, is_stopping = _stop.set, _stop.is_set


def let_a_task_stop_training() -> None:
    """fairseq asks only its own --patience whether to stop, and gives a task no say.

    A program may import fairseq's loop after us, so that is wrapped when it loads its checkpoint.
    """
    wrapped: set[str] = set()

    def should_stop(original: Function, *args: object) -> bool:
        if not is_stopping() and original(*args):
            request_stop()
        return is_stopping()

    @around(checkpoint_utils, "load_checkpoint")
    def begin(original: Function, *args: Any, **kwargs: Any) -> Any:
        _stop.clear()
        for name in {TRAINING_PROGRAM, "__main__"} - wrapped:  # The latter may be a copy of it.
            if "validate_and_save" in dir(sys.modules.get(name)):
                around(sys.modules[name], "should_stop_early")(should_stop)
                wrapped.add(name)
        return original(*args, **kwargs)
