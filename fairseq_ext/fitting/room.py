"""The disk and the memory that `fit` and its routes need, counted from the models' shapes.

Only weights and the optimizer's state count, since batches shrink until they fit beside them.
"""

import logging
import shutil
from collections.abc import Iterable, Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.pretrained import measure_model
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.steps import Step

logger = logging.getLogger(__name__)

_SHARE_FOR_WEIGHTS = 0.9  # The rest of a device's memory is for the smallest batch.
_BASE = ""  # Among the paths of models.
_SMALLER = "a smaller model, or a device with more memory"


def route_memory(routes: Routes, name: str, features: Iterable[FeatureSpec] = ()) -> int:
    """Return the bytes of the weights that `translate` holds for a route with these features."""
    lineup = routes.lineups[name]
    writers = [each.feature for each in lineup.own if each.feature]
    return _memory(routes, [*writers, *(features if lineup.reranks else ())])


def loadable(routes: Routes, needs: dict[str, int]) -> list[str]:
    """Return the routes that the device can hold, given the bytes that each one needs."""
    too_large = {name: size for name, size in needs.items() if not _fits(routes, size)}
    if len(too_large) == len(needs):
        name = min(needs, key=needs.__getitem__)
        remedy = f"fewer features, other --routes, {_SMALLER}"
        raise _no_memory(routes, f"the route {name}", needs[name], remedy)
    for name, size in too_large.items():
        logger.warning(
            f"The route {name} is left out, since its models need {_shown(size)} together, "
            f"and {_has(routes)}."
        )
    return [name for name in needs if name not in too_large]


def check_room(routes: Routes, to_do: Sequence[Step]) -> None:
    """Tell what these steps and the routes need, and refuse what cannot fit."""
    settings, costs = routes.settings, [step.needs() for step in to_do]
    models = {spec.name: _memory(routes, [spec]) for spec in routes.specs}
    if not any(models.values()):
        return
    disk = sum(cost.lasting for cost in costs) + max(cost.passing for cost in costs)
    training = max(cost.memory for cost in costs)
    largest = max(route_memory(routes, name, routes.specs) for name in routes.compared)
    logger.info(
        f"It needs about {_shown(disk)} of disk and {_shown(max(training, *models.values()))} of "
        f"memory for weights. The largest route needs up to {_shown(largest)} to translate."
    )
    if not _fits(routes, training):
        remedy = f"a lora-rank= such as 16, {_SMALLER}"
        raise _no_memory(routes, f"training {settings.training.model}", training, remedy)
    for name, size in models.items():
        if not _fits(routes, size):
            raise _no_memory(routes, f"the model {name}", size, f"--precision bf16, {_SMALLER}")
    # Tuning may yet leave any feature out, so only the writers are certain.
    writers = {name: route_memory(routes, name) for name in routes.compared}
    if not _fits(routes, min(writers.values())):
        loadable(routes, writers)
    free = shutil.disk_usage(settings.space.folder).free + settings.space.bytes_replaced(to_do)
    if disk > free:
        cause = f"the models and checkpoints need {_shown(disk)} here, and {_shown(free)} are free"
        raise InputError(cause, "Make room, or give another OUT", path=settings.space.folder)


def _memory(routes: Routes, specs: Iterable[FeatureSpec]) -> int:
    """Count the bytes of these features' weights, with shared weights and a base model once."""
    hardware, sets, loads = routes.settings.hardware, dict[str, int](), 0
    for spec in specs:
        origin, rank = routes.origins.get(spec.name), routes.ranks.get(spec.name)
        if not spec.model or origin == "":  # What `fit` trains from scratch is small.
            continue
        for member in spec.model.members:
            name = origin or member
            if not (size := measure_model(name)).stored:
                continue
            width, loads = hardware.bytes_of_a_weight(size.bytes_in_files), loads + 1
            if rank is not None and hardware.keeps_adapters:
                sets[_BASE] = size.stored * width
                if rank:
                    sets[member] = (rank * size.adapters + size.changed_tables) * width
            else:
                sets[member] = size.stored * width
    # The host reads a model again for its next user, before it finds those weights there.
    is_read_again = loads > len(sets) and not hardware.gpus
    return sum(sets.values()) + (max(sets.values()) if is_read_again else 0)


def _fits(routes: Routes, size: int) -> bool:
    return not size or size <= _SHARE_FOR_WEIGHTS * routes.settings.hardware.memory


def _no_memory(routes: Routes, what: str, size: int, remedy: str) -> InputError:
    cause = f"{what} needs {_shown(size)} of memory and room for a batch, and {_has(routes)}"
    return InputError(cause, f"Give {remedy}")


def _has(routes: Routes) -> str:
    hardware = routes.settings.hardware
    return f"{'the GPU' if hardware.gpus else 'this machine'} has {_shown(hardware.memory)}"


def _shown(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
