"""Python imports this as it starts, if its folder is on PYTHONPATH."""

import os

if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    from tests.gpu.pretended import pretend_for_good

    pretend_for_good()
