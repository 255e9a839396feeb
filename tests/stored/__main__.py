"""Store a sample for each of the named recipes: python -m tests.stored NAME...

A sample is made once. A new format version gets new samples beside the old ones.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.recipes import BY_NAME
from tests.stored.make import make

for name in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        make(BY_NAME[name], Path(folder).resolve())
