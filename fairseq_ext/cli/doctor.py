"""`fairseq-ext doctor`. It has to run where torch, fairseq or transformers do not import."""

import argparse
import logging
import os
import platform
import shutil
import warnings
from collections.abc import Iterator
from importlib import import_module, metadata

from packaging.requirements import Requirement

import fairseq_ext
from fairseq_ext.errors import InputError, counted
from fairseq_ext.evaluation.summaries.layout import table

PACKAGES = ("torch fairseq-fixed fairseq hydra-core omegaconf transformers numpy sacrebleu").split()
REINSTALL_FAIRSEQ = (
    "pip install --force-reinstall --no-cache-dir --no-deps --no-build-isolation "
    "fairseq-fixed==0.12.3.1"
)
# Modules that fail to import in a bad combination, and what usually mends it.
IMPORTS = {
    "torch": "Install the torch that pytorch.org lists for this machine",
    "fairseq.data.data_utils_fast": f"Build it again with `{REINSTALL_FAIRSEQ}`",
    "transformers.models.bert.modeling_bert": (
        "If torchvision or torchaudio was built for another torch, uninstall it: neither is used"
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if it finds a problem."


def run(args: argparse.Namespace) -> None:
    facts = {
        "fairseq-ext": f"{fairseq_ext.__version__} in {fairseq_ext.__path__[0]}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version for name in PACKAGES if (version := _version(name))},
    }
    problems = [*_package_problems(), *_setting_problems()]
    for module, remedy in IMPORTS.items():
        try:
            _import_quietly(module)
        except Exception as error:  # A mismatched binary can raise anything.
            cause = f"{module.partition('.')[0]} does not import: {_first_cause(error)}"
            is_missing = isinstance(error, ModuleNotFoundError) and "." not in str(error.name)
            problems.append(InputError(cause, "Install what is missing" if is_missing else remedy))
            if module == "torch":
                break
    else:
        facts |= _devices()
        problems += _gpu_problems()

    print(table(list(facts.items()), align="left"))
    print("", *(f"problem: {problem}" for problem in problems), sep="\n")
    if problems:
        raise InputError(f"found {counted(len(problems), 'problem')}")
    print("No problems found.")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _package_problems() -> Iterator[InputError]:
    if official := _version("fairseq"):
        yield InputError(
            f"the official fairseq {official} is installed. It does not import on Python 3.11 or "
            "later, and it overwrites the files of fairseq-fixed",
            f"Run `pip uninstall fairseq && {REINSTALL_FAIRSEQ}`",
        )
    for package in filter(_version, ("fairseq-ext", "fairseq-fixed")):
        for needed in map(Requirement, metadata.requires(package) or ()):
            if needed.marker or needed.name == "torchaudio":  # Extras, and what we never use.
                continue
            found = _version(needed.name)
            if found is None or not needed.specifier.contains(found, prereleases=True):
                yield InputError(
                    f"{package} needs {needed}, and {found or 'none'} is installed",
                    f"Run `pip install '{needed}'`",
                )


def _setting_problems() -> Iterator[InputError]:
    name = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    if os.environ.get(name, "").lower() in ("1", "y", "yes", "true"):
        yield InputError(
            f"{name} is set, so fairseq would run any code that a checkpoint holds",
            "Unset it: with --user-dir, checkpoints load without it",
        )


def _import_quietly(module: str) -> None:
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import_module(module)
    finally:
        logging.disable(logging.NOTSET)


def _first_cause(error: BaseException) -> str:
    """Return the first line of an error's root cause, which transformers hides behind its own."""
    while error.__cause__:
        error = error.__cause__
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def _devices() -> dict[str, str]:
    import torch

    from fairseq_ext.engine.precision import fast_precisions, resolve_device

    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    facts = {"cpu": f"{cpu}, threads: {torch.get_num_threads()}", "kernels": _kernels()}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        facts[f"cuda:{index}"] = (
            f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, "
            f"capability {gpu.major}.{gpu.minor}, CUDA {torch.version.cuda}"
        )
    device = resolve_device("auto")
    first, *others = fast_precisions(device)
    facts["auto device"] = str(device)
    facts["auto precision"] = first + (
        f" (then {', '.join(others)}, if it moves a model's scores too far)" if others else ""
    )
    return facts


def _kernels() -> str:
    from fairseq_ext.engine.kernels.library import load_kernels, suitable_builds

    if kernels := load_kernels():
        return kernels.name
    cost = "so scoring on the CPU takes about twice as long"
    if not suitable_builds():
        return f"none for this CPU or these settings, {cost}"
    return f"not built, {cost}. Install fairseq-ext from a wheel, or again with GCC on the PATH"


def _gpu_problems() -> Iterator[InputError]:
    import torch

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or is_hidden or not shutil.which("nvidia-smi"):
        return
    if torch.version.cuda is None:
        yield InputError(
            f"this machine has an NVIDIA driver, but torch {torch.__version__} is a CPU build",
            "Install a CUDA build of torch",
        )
    else:
        yield InputError(
            f"this machine has an NVIDIA driver, but CUDA {torch.version.cuda} finds no GPU",
            "Run this on a node with a GPU. If nvidia-smi shows an older CUDA version there, "
            "install a torch built for that one",
        )
