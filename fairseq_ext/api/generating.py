"""`generate_lists`"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from fairseq_ext.errors import counted
from fairseq_ext.files import StrPath, content_hash
from fairseq_ext.lists.journal import open_journal
from fairseq_ext.lists.nbest import SAMPLED, Hypothesis, NBestList
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.models import family_part
from fairseq_ext.models.spec import ModelSpec

logger = logging.getLogger(__name__)

HYPOTHESES_ON_A_CPU, HYPOTHESES_FOR_EACH_GIB = 128, 32


def generate_lists(
    model: StrPath,
    sources: Sequence[str],
    *,
    prompt: str | None = None,
    chat_template: bool = False,
    source_lang: str | None = None,
    target_lang: str | None = None,
    beam: int = 16,
    sampling: bool = False,
    temperature: float | None = None,
    top_p: float | None = None,
    epsilon: float | None = None,
    max_length: int | None = None,
    seed: int = 1,
    batch_size: int | None = None,
    journal: StrPath | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Iterator[NBestList]:
    """A list for each source from a translation model or a causal LM, in the sources' order.

    The file `journal` keeps finished lists, so that the same call goes on where it stopped.
    """
    from fairseq_ext.engine.memory import BatchLimit, size_for  # `generate --help` needs no torch.
    from fairseq_ext.engine.precision import float_device_and_dtype
    from fairseq_ext.models.search import Found, Search

    spec = ModelSpec.parse(model, prompt, chat_template, source_lang, target_lang)
    search = Search(beam, sampling, temperature, top_p, epsilon, max_length)
    # A run may go on with other hardware or batches, but these must stay as they were.
    settings = {
        "model": content_hash(model) if Path(model).is_dir() else str(model),
        "source": hashlib.sha256("\n".join(sources).encode()).hexdigest(),
        "search": {**asdict(search), **spec.settings, "chat": chat_template, "seed": seed},
    }
    with open_journal(journal, settings) as done:
        if len(done):
            logger.info(f"Resuming: {len(done):,} of {len(sources):,} lists are done.")
        # The longest come first, so that a lack of memory shows at once.
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index].strip()))
        filled = [index for index in order if sources[index].strip()]
        device, dtype = float_device_and_dtype(options or ScoringOptions())
        generator = family_part(_family(spec), "generator:Generator")
        generate = generator(spec, device, dtype, [text for text in sources if text.strip()])
        at_once = size_for(device, on_cpu=HYPOTHESES_ON_A_CPU, for_each_gib=HYPOTHESES_FOR_EACH_GIB)
        size = batch_size or max(1, at_once // beam)
        limit, cut_off = BatchLimit(size, "sources", smallest=1), 0
        batches = [filled[start : start + size] for start in range(0, len(filled), size)]
        to_do = [batch for batch in batches if not all(index in done for index in batch)]

        def search_from(waiting: list[int], count: int) -> Found:
            # A seed for each batch makes a resumed run draw what an unbroken one would.
            return generate([sources[i] for i in waiting[:count]], search, hash((seed, waiting[0])))

        def translate() -> Iterator[NBestList]:
            nonlocal cut_off
            for waiting in to_do:
                while waiting:
                    lists, count = limit.attempt(partial(search_from, waiting))
                    cut_off, extra = cut_off + count, SAMPLED if sampling else {}
                    for index, hypotheses in zip(waiting, lists, strict=False):
                        yield NBestList(index, hypotheses, sources[index], extra=extra)
                    waiting = waiting[len(lists) :]

        for nbest in progress(translate(), "generate", sum(map(len, to_do))):
            done.add(nbest)
        for index in order[len(filled) :]:  # A model would make something up for a blank line.
            done.add(NBestList(index, [Hypothesis("", 0.0)], sources[index]))
        if cut_off:
            count = counted(cut_off, "hypothesis", "hypotheses")
            logger.warning(f"{count} ran into the length limit. See --max-length.")
        yield from map(done.read, range(len(sources)))


def _family(spec: ModelSpec) -> str:
    """A checkpoint or an adapter is a causal LM. Anything else has a configuration that tells."""
    from fairseq_ext.models.storage.pretrained import load_config

    is_ours = Path(spec.name).is_file() or Path(spec.name, "adapter_config.json").exists()
    return "lm" if is_ours or not load_config(str(spec)).is_encoder_decoder else "translation"
