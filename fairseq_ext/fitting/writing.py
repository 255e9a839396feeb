"""The steps in which a model writes lists, and in which lists are merged."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_ext.api.generating import Generation
from fairseq_ext.features.ranks import release_models
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.pretrained import measure_model
from fairseq_ext.fitting.scoring import identity_of
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.merging import merge
from fairseq_ext.lists.nbest import NBestList

BEAM = 8
_LOADING_SECONDS = 15
_SLOWDOWN_BESIDE_BF16 = 3  # Decoding takes small steps, far below the rate of such products.


def writing_step(
    settings: FitSettings, writer: FeatureSpec, origins: Mapping[str, str], text: Split, made: Split
) -> Step:
    """The lists in `made` have the sources, references and documents of `text`."""
    output, model = made.files.paths[0], writer.model
    assert model is not None

    def timed(lists: Iterable[Any], _: str, total: int) -> Iterable[Any]:
        return settings.progress(settings.space.timed(output, lists), "lists", total)

    def make(unfinished: Path) -> None:
        from fairseq_ext.models.search import Search

        release_models()
        job = Generation(model, Search(BEAM), settings.tuning.seed, None, settings.options)
        sources = [nbest.source or "" for nbest in text.files.lists]
        written = job.run(sources, unfinished / "journal", timed)
        pairs = zip(written, text.files.lists, strict=True)
        _write(output, (replace(nbest, hypotheses=own.hypotheses) for own, nbest in pairs))

    def seconds() -> float:
        size = measure_model(origins.get(writer.name, model.members[0]) or model.name)
        tokens = made.source_tokens + BEAM * made.reference_tokens
        work = settings.hardware.seconds(size.layers + size.head, tokens, learning=False)
        is_slowed = settings.hardware.trains_in_bf16
        return _LOADING_SECONDS + work * (_SLOWDOWN_BESIDE_BF16 if is_slowed else 1)

    files, known_by = identity_of(writer, settings, origins)
    title = f"Translate {text.name} with {writer.name}"
    inputs = [*text.files.paths, *files]
    return Step(title, output, inputs, [known_by, text.files.settings, BEAM], make, seconds)


def merging_step(given: Split | None, written: Mapping[str, Split], made: Split) -> Step:
    """`written` has each writer's lists, and `given` the user's."""
    parts = [*written.values(), *filter(None, [given])]

    def merged() -> Iterator[NBestList]:
        for lists in zip(*(part.files.lists for part in parts), strict=True):
            own = dict(zip(written, lists, strict=False))
            yield merge(lists[-1], own, takes_given=given is not None)

    output, inputs = made.files.paths[0], [path for part in parts for path in part.files.paths]
    known_by = [list(written), given and given.files.settings]
    return Step("", output, inputs, known_by, lambda _: _write(output, merged()))


def text_step(
    split: Split,
    made: Split,
    choose: Callable[[list[NBestList]], list[NBestList]],
    known_by: object,
) -> Step:
    """Those of the split's sentence pairs that `choose` takes from a list of them all."""
    output = made.files.paths[0]

    def make(unfinished: Path) -> None:
        chosen = enumerate(choose(split.pairs()))
        _write(output, (replace(pair, id=index) for index, pair in chosen))

    return Step("", output, split.files.paths, [split.files.settings, known_by], make)


def _write(path: Path, lists: Iterable[NBestList]) -> None:
    write_lines(path, (f"{to_json(nbest)}\n" for nbest in lists))
