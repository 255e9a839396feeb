"""Run by test_architecture.py, in a folder whose copy of the package lacks some families."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path.cwd()))
import fairseq_ext  # noqa: E402
from fairseq_ext.cli.main import main  # noqa: E402

assert Path(fairseq_ext.__file__).is_relative_to(Path.cwd())
fairseq_ext.register()
for module in pkgutil.walk_packages(fairseq_ext.__path__, "fairseq_ext."):
    import_module(module.name)
for command in sys.argv[1:]:
    print(main(command.split()), end="")
