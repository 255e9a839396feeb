"""N-best lists for many sources, in a run that can be interrupted and resumed."""

import hashlib
import json
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fairseq_ext.errors import InputError, check_range, counted
from fairseq_ext.files import StrPath, content_hash
from fairseq_ext.lists.formats.json_lines import from_record, to_json
from fairseq_ext.lists.nbest import SAMPLED, Hypothesis, NBestList
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress

if TYPE_CHECKING:
    import torch

    from fairseq_ext.models.translation.search import Search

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
    from fairseq_ext.models.translation.search import Search

    check_range("--beam", beam, 1)
    search = Search(beam, sampling, *_sampling(sampling, temperature, top_p, epsilon), max_length)
    # A run may go on with other hardware or batches, but these must stay as they were.
    settings = {
        "model": content_hash(model) if Path(model).is_dir() else str(model),
        "source": hashlib.sha256("\n".join(sources).encode()).hexdigest(),
        **{"prompt": prompt, "source_lang": source_lang, "target_lang": target_lang, "seed": seed},
        **{"beam" if name == "size" else name: value for name, value in vars(search).items()},
    }
    settings |= {"chat_template": True} if chat_template else {}
    with _open_journal(journal, settings) as done:
        if len(done):
            logger.info(f"Resuming: {len(done):,} of {len(sources):,} lists are done.")
        device, dtype = float_device_and_dtype(options or ScoringOptions())
        languages = (source_lang, target_lang)
        generate = _load(str(model), device, dtype, prompt, chat_template, languages, sources)
        at_once = size_for(device, on_cpu=HYPOTHESES_ON_A_CPU, for_each_gib=HYPOTHESES_FOR_EACH_GIB)
        size = batch_size or max(1, at_once // beam)
        limit = BatchLimit(size, "sources", smallest=1)
        # The longest come first, so that a lack of memory shows at once.
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index].strip()))
        filled = [index for index in order if sources[index].strip()]
        batches = [filled[start : start + size] for start in range(0, len(filled), size)]
        to_do = [batch for batch in batches if not all(index in done for index in batch)]
        cut_off = 0

        def search_from(waiting: list[int], count: int) -> tuple[list[list[Hypothesis]], int]:
            texts = [sources[index] for index in waiting[:count]]
            # A seed for each batch makes a resumed run draw what an unbroken one would.
            return generate(texts, search, hash((seed, waiting[0])))

        def translate() -> Iterator[NBestList]:
            nonlocal cut_off
            for waiting in to_do:
                while waiting:
                    lists, count = limit.attempt(partial(search_from, waiting))
                    cut_off += count
                    for index, hypotheses in zip(waiting, lists, strict=False):
                        yield NBestList(
                            index, hypotheses, sources[index], extra=SAMPLED if sampling else {}
                        )
                    waiting = waiting[len(lists) :]

        for nbest in progress(translate(), "generate", sum(map(len, to_do))):
            done.add(nbest)
        for index in order[len(filled) :]:  # A model would make something up for a blank line.
            done.add(NBestList(index, [Hypothesis("", 0.0)], sources[index]))
        if cut_off:
            logger.warning(
                f"{counted(cut_off, 'hypothesis', 'hypotheses')} ran into the length limit. "
                "See --max-length."
            )
        yield from map(done.read, range(len(sources)))


def _load(
    name: str,
    device: "torch.device",
    dtype: "torch.dtype",
    prompt: str | None,
    is_chat: bool,
    languages: tuple[str | None, str | None],
    sources: Sequence[str],
) -> Callable[[list[str], "Search", int], tuple[list[list[Hypothesis]], int]]:
    from fairseq_ext.models.lm.stored import is_causal
    from fairseq_ext.models.translation.huggingface import HfTranslationModel
    from fairseq_ext.models.translation.prompted import PromptedLm
    from fairseq_ext.models.translation.search import generate

    if is_causal(name):
        if any(languages):
            raise InputError(
                "a causal LM takes no language codes", "Name them in --prompt", path=name
            )
        breaks = any("\n" in source for source in sources)
        return PromptedLm(
            name, device, dtype, prompt=prompt, is_chat=is_chat, has_line_breaks=breaks
        ).generate
    if is_chat:
        raise InputError("an encoder-decoder has no chat template", "Leave it out", path=name)
    model = HfTranslationModel(name, device, dtype, prompt=prompt, languages=languages)
    for fault in model.faults([s for s in sources[:200] if s.strip()] or [""], [""], reverse=False):
        logger.warning(f"{name}: {fault}")
    return lambda texts, search, seed: generate(
        model, model.encode(texts, as_target=False), search, seed
    )


def _sampling(is_on: bool, *given: float | None) -> tuple[float, float, float]:
    """The temperature, top-p and epsilon."""
    if not is_on and any(value is not None for value in given):
        raise InputError("--temperature, --top-p and --epsilon are for sampling", "Add --sampling")
    temperature, top_p, epsilon = (
        default if value is None else value
        for value, default in zip(given, (1.0, 1.0, 0.0), strict=True)
    )
    if not (0 < temperature < math.inf and 0 < top_p <= 1 and 0 <= epsilon < 1):
        raise InputError(
            "a sampling setting is out of range",
            "--temperature must be above 0, and --top-p and --epsilon between 0 and 1",
        )
    return temperature, top_p, epsilon


class Journal:
    """A line of settings, then a JSON line for each list. `file` is open to read and append."""

    def __init__(self, file: IO[bytes], settings: Mapping[str, object]) -> None:
        self._file = file
        self._offsets: dict[int | str, int] = {}
        header = json.dumps({"unfinished lists": settings}, sort_keys=True).encode() + b"\n"
        file.seek(0)
        first = file.readline()
        if first != header and not header.startswith(first):
            raise InputError(
                "holds an unfinished run with another model, source or settings",
                "Repeat that run's command to finish it, or delete the file",
                path=file.name,
            )
        end = len(header) if first == header else 0
        for line in file:
            try:
                list_id = json.loads(line)["id"]
            except (ValueError, KeyError, TypeError):
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[list_id], end = end, end + len(line)
        file.truncate(end)  # A kill may have left half a line.
        if not end:
            file.write(header)

    def __contains__(self, list_id: int) -> bool:
        return list_id in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, nbest: NBestList) -> None:
        self._offsets[nbest.id] = self._file.seek(0, 2)
        self._file.write(f"{to_json(nbest)}\n".encode())
        self._file.flush()

    def read(self, list_id: int) -> NBestList:
        self._file.seek(self._offsets[list_id])
        return from_record(json.loads(self._file.readline()), 0)


@contextmanager
def _open_journal(path: StrPath | None, settings: Mapping[str, object]) -> Iterator[Journal]:
    with tempfile.TemporaryFile("a+b") if path is None else Path(path).open("a+b") as file:
        journal = Journal(file, settings)
        try:
            yield journal
        except BaseException:
            if path is not None and len(journal):
                logger.info(f"{path} keeps {len(journal):,} lists. The same command resumes.")
            elif path is not None:
                Path(path).unlink()
            raise
