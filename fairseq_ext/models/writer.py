"""A model that writes lists: a translation model or a causal LM, with one kind of search."""

import logging
import random
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from fairseq_ext.engine.memory import BatchLimit, size_for
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.errors import counted, needing_memory
from fairseq_ext.lists.nbest import SAMPLED, Hypothesis, NBestList, is_unfinished
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models import family_part
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import load_config
from fairseq_ext.training.checkpoint import read_checkpoint, stored_flags

logger = logging.getLogger(__name__)

_HYPOTHESES_ON_A_CPU, _HYPOTHESES_FOR_EACH_GIB = 128, 32


class Writer:
    """`sample` shows what the sources are like. `batch_size` counts sources."""

    def __init__(
        self,
        spec: ModelSpec,
        search: Search,
        sample: Iterable[str],
        options: ScoringOptions,
        batch_size: int | None = None,
    ) -> None:
        at_once = size_for(
            scoring_device(options),
            on_cpu=_HYPOTHESES_ON_A_CPU,
            for_each_gib=_HYPOTHESES_FOR_EACH_GIB,
        )
        self._size = batch_size or max(1, at_once // search.beam)
        self._limit = BatchLimit(self._size, "sources", smallest=1)
        self._extra = SAMPLED if search.sampling else {}
        generator = family_part(model_family(spec), "generator:Generator")
        with needing_memory(spec):
            self._generate = generator(spec, options, search, list(filter(str.strip, sample)))

    def write(
        self, sources: Sequence[str], seed: int = 1, done: Container[int] = ()
    ) -> Iterator[NBestList]:
        """A list for each source that is not `done`, with its index as its id.

        The longest sources come first, so that a lack of memory shows at once. The other batches
        are shuffled, so that the time so far tells how long the rest will take.
        """
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index].strip()))
        filled = [index for index in order if sources[index].strip()]

        def search_from(waiting: list[int], count: int) -> list[list[Hypothesis]]:
            # A seed for each source makes a resumed run draw what an unbroken one would.
            seeds = [hash((seed, index)) for index in waiting[:count]]
            return self._generate([sources[index] for index in waiting[:count]], seeds)

        cut_off, starts = 0, range(0, len(filled), self._size)
        for start in [*starts[:1], *random.Random(0).sample(starts[1:], len(starts[1:]))]:
            waiting = filled[start : start + self._size]
            while not all(index in done for index in waiting):
                lists = self._limit.attempt(partial(search_from, waiting))
                for index, hypotheses in zip(waiting, lists, strict=False):
                    if index not in done:
                        cut_off += is_unfinished(hypotheses[0])
                        yield NBestList(index, hypotheses, sources[index], extra=self._extra)
                waiting = waiting[len(lists) :]
        for index in order[len(filled) :]:  # A model would make something up for a blank line.
            if index not in done:
                yield NBestList(index, [Hypothesis("", 0.0)], sources[index])
        if cut_off:
            logger.warning(
                f"For {counted(cut_off, 'source')}, every hypothesis ran into the length limit, "
                "which `generate --max-length` sets."
            )


def model_family(spec: ModelSpec) -> str:
    first = Path(spec.members[0])
    if first.is_file():
        task = stored_flags(read_checkpoint(first), "task")
        return "translation" if "translation" in (task.get("_name"), task.get("task")) else "lm"
    is_adapter = (first / "adapter_config.json").exists()
    return "lm" if is_adapter or not load_config(str(spec)).is_encoder_decoder else "translation"
