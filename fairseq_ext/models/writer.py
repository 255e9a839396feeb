"""A model that writes lists: a translation model or a causal LM, with one kind of search."""

import json
import logging
import random
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from fairseq_ext.engine.memory import BatchLimit, size_for
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.search.workers import in_threads
from fairseq_ext.errors import counted, needing_memory
from fairseq_ext.lists.nbest import SAMPLED, Hypothesis, NBestList, is_unfinished
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models import family_part
from fairseq_ext.models.drafting import Drafting, Generator
from fairseq_ext.models.identity import fairseq_task
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.text.masking.segment import Request, Terms
from fairseq_ext.text.memory.pairs import Examples
from fairseq_ext.training.checkpoint import checkpoint_description, read_checkpoint

logger = logging.getLogger(__name__)

_HYPOTHESES_FOR_EACH_GIB = 32


class Writer:
    """A model with a search, which writes lists for sources.

    `sample` shows what the sources are like, and is checked. `batch_size` counts sources.
    """

    def __init__(
        self,
        spec: ModelSpec,
        search: Search,
        sample: Sequence[str],
        options: ScoringOptions,
        batch_size: int | None = None,
    ) -> None:
        device = scoring_device(options)
        generator = family_part(model_family(spec), "generator:Generator")
        with needing_memory(spec):
            self._generate: Generator = generator(
                spec, options, search, list(filter(str.strip, sample))
            )
        self._generate.reader.check_room(sample)
        on_cpu = self._generate.hypotheses_on_a_cpu
        at_once = size_for(device, on_cpu=on_cpu, for_each_gib=_HYPOTHESES_FOR_EACH_GIB)
        self._size = batch_size or max(1, at_once // search.beam)
        self._limit = BatchLimit(self._size, "sources", smallest=1)
        self._search, self._extra = search, SAMPLED if search.sampling else {}

    def write(
        self,
        sources: Sequence[str],
        seed: int = 1,
        done: Container[int] = (),
        terms: Sequence[Terms] = (),
        examples: Sequence[Examples] = (),
    ) -> Iterator[NBestList]:
        """Yield a list for each source that is not `done`, with its index as its id.

        Each source has its own seed, so a resumed run draws what an unbroken one would.
        `terms` and `examples` are empty, or have those of each source.
        """
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index].strip()))
        filled = [index for index in order if sources[index].strip()]

        def search_first(waiting: list[int], count: int) -> list[list[Hypothesis]]:
            seeds = [hash((seed, index)) for index in waiting[:count]]
            own = [
                Request(sources[i], terms[i] if terms else {}, examples[i] if examples else {})
                for i in waiting[:count]
            ]
            return Drafting(self._generate, count, self._search).translate(own, seeds)

        def search(batch: list[int]) -> Iterable[tuple[int, list[Hypothesis]]]:
            lists: list[list[Hypothesis]] = []
            while waiting := batch[len(lists) :]:
                lists += self._limit.attempt(partial(search_first, waiting))
            return zip(batch, lists, strict=True)

        cut_off, workers = 0, self._generate.workers
        batches = [b for b in self._batches(filled, workers) if not all(i in done for i in b)]
        for index, hypotheses in chain.from_iterable(in_threads(search, batches, workers)):
            if index not in done:
                cut_off += is_unfinished(hypotheses[0])
                yield NBestList(index, hypotheses, sources[index], extra=self._extra)
        for index in order[len(filled) :]:  # A model would make something up for a blank line.
            if index not in done:
                yield NBestList(index, [Hypothesis(sources[index], 0.0)], sources[index])
        if cut_off:
            logger.warning(
                f"For {counted(cut_off, 'source')}, every hypothesis ran into the length limit, "
                "which `generate --max-length` sets."
            )

    def _batches(self, longest_first: list[int], workers: int) -> list[list[int]]:
        """Divide the sources into batches, in the order in which to run them.

        The longest come first, so that a lack of memory shows at once, and the shortest last, so
        that the workers end together. The rest are shuffled, so that the pace so far will hold.
        """
        size = self._size
        if len(longest_first) <= size * workers:  # One for each worker, all alike.
            return [longest_first[first::workers] for first in range(workers)]
        batches = [longest_first[i : i + size] for i in range(0, len(longest_first), size)]
        middle = slice(1, len(batches) - 2 * (workers - 1))
        batches[middle] = random.Random(0).sample(batches[middle], len(batches[middle]))
        return batches


def model_family(spec: ModelSpec) -> str:
    first = Path(spec.members[0])
    if fairseq_task(spec):
        return "translation"
    if first.is_file():
        description = checkpoint_description(read_checkpoint(first), first)
        config = description.get("raw_files", {}).get("config.json", "{}")
        translates = "fairseq_config" in description or json.loads(config).get("is_encoder_decoder")
        return "translation" if translates else "lm"
    if (first / "adapter_config.json").exists():
        return "lm"
    # Most configurations say it in their file, which spares a prepared model the slow import.
    with suppress(OSError, ValueError, LookupError, TypeError):
        folder = first if spec.is_local else spec.cached_snapshot()
        if folder and json.loads((folder / "config.json").read_bytes())["is_encoder_decoder"]:
            return "translation"
    from fairseq_ext.models.storage.pretrained import load_config

    return "translation" if load_config(str(spec)).is_encoder_decoder else "lm"
