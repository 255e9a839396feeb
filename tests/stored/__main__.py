"""Store a sample for each of the named recipes: python -m tests.stored NAME...

A sample is made once. A new format version gets new samples beside the old ones. The name `routes`
stores only the weights of a `fit`, for when their version changes and no checkpoint's does.
`memory` stores a translation memory with its reranker, and `adapters` LoRA's over their base.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.recipes import BY_NAME
from tests.stored.make import make, make_adapters, make_memory, make_routes

for name in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        if name == "routes":
            make_routes(Path(folder).resolve())
        elif name == "memory":
            make_memory(Path(folder).resolve())
        elif name == "adapters":
            make_adapters(Path(folder).resolve())
        else:
            make(BY_NAME[name], Path(folder).resolve())
