"""`generate_lists`, which makes n-best lists with a translation model or a causal LM."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from fairseq_ext.api.arguments import check_source, several
from fairseq_ext.files import StrPath
from fairseq_ext.lists.journal import Journal, open_journal
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.models.identity import identify
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.turns import taking_turn

if TYPE_CHECKING:
    from fairseq_ext.models.search import Search

logger = logging.getLogger(__name__)


def generate_lists(
    model: StrPath,
    sources: Sequence[str],
    *,
    prompt: str | None = None,
    chat_template: bool = False,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tokenizer: str | None = None,
    beam: int = 16,
    sampling: bool = False,
    temperature: float | None = None,
    top_p: float | None = None,
    epsilon: float | None = None,
    max_length: int | None = None,
    prune: bool = True,
    seed: int = 1,
    batch_size: int | None = None,
    journal: Journal | StrPath | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Iterator[NBestList]:
    """Yield a list for each source, in their order, from a translation model or a causal LM.

    The file `journal` keeps finished lists, so that the same call goes on where it stopped.
    """
    from fairseq_ext.models.search import Search  # `generate --help` needs no torch.

    sources = [check_source(index, text) for index, text in enumerate(several(sources))]
    spec = ModelSpec.parse(model, prompt, chat_template, source_lang, target_lang, None, tokenizer)
    search = Search(beam, sampling, temperature, top_p, epsilon, max_length, prune)
    job = Generation(spec, search, seed, batch_size, options or ScoringOptions())
    yield from job.run(sources, journal, progress)


@dataclass(frozen=True)
class Generation:
    """The settings of `generate_lists`, checked."""

    model: ModelSpec
    search: "Search"
    seed: int
    batch_size: int | None
    options: ScoringOptions

    def run(
        self, sources: Sequence[str], journal: Journal | StrPath | None, progress: Progress
    ) -> Iterator[NBestList]:
        from fairseq_ext.models.writer import Writer

        model, is_chat = self.model, bool(self.model.prompt and self.model.prompt.is_chat)
        # A run may go on with other hardware or batches, but these must stay as they were.
        settings = {
            "model": identify(model).digest() if journal else None,
            "source": hashlib.sha256("\n".join(sources).encode()).hexdigest(),
            "search": {**asdict(self.search), **model.settings, "chat": is_chat, "seed": self.seed},
        }
        with open_journal(journal, settings) as done:
            if count := done.count_lists:
                logger.info(f"Resuming: {count:,} of {len(sources):,} lists are done.")
            with taking_turn():
                writer = Writer(model, self.search, sources, self.options, self.batch_size)
                lists = writer.write(sources, self.seed, done)
                for nbest in progress(lists, "generate", len(sources) - count):
                    done.add(nbest)
            yield from map(done.read, range(len(sources)))
