"""The parts of networks that several families of models use. None of it imports fairseq."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Released example scripts import these modules from here.
_MOVED = {
    f"{__name__}.checkpoint": "fairseq_ext.storage.checkpoint",
    f"{__name__}.generation": "fairseq_ext.translation.search",
    f"{__name__}.hf_translation": "fairseq_ext.translation.huggingface",
    f"{__name__}.masking": "fairseq_ext.bert.masking",
}


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


sys.meta_path.append(_MovedModules())
