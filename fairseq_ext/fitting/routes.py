"""The routes that `fit` compares, and the steps that make and score each one's lists."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from fairseq_ext.api.translating import LISTS
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.neural import UNTRAINED
from fairseq_ext.fitting.scoring import ScoredSplit
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.writing import BEAM, merging_step, writing_step
from fairseq_ext.lists.merging import DECODER
from fairseq_ext.lists.scorer import Lists

OWN, ALL = "own", "all"  # Our models' hypotheses, reranked; and the same with the user's.
_FIXED_NAMES = (DECODER, LISTS, OWN, ALL)


def choose_routes(settings: FitSettings, writers: Sequence[str]) -> list[str]:
    """The names of the routes to compare. A model that decodes alone gives its route its name."""
    has_lists = not settings.data.is_text
    if taken := [name for name in writers if name in _FIXED_NAMES]:
        raise InputError(f"a model cannot be named {taken[0]}, as a route is", "Give another name=")
    if not (has_lists or writers):
        raise InputError(
            "no such file, and there is no model that could write the lists",
            "Put the n-best lists there, or give --model or --feature forward=MODEL",
            path=settings.data.folder / "valid.nbest",
        )
    if not has_lists:
        unfit = [str(spec) for spec in settings.features if spec.feature.needs_given_lists]
        if unfit or settings.tuning.baseline:
            cause = f"{unfit[0] if unfit else '--baseline'} is for your lists, and there are none"
            raise InputError(cause, "Leave it out", path=settings.data.folder)
    if settings.routes and set(settings.routes) == {DECODER}:
        raise InputError("the decoder alone leaves nothing to fit", "Give another route too")
    known = [DECODER, LISTS] if has_lists else []
    if writers:
        known += [*writers, OWN, ALL] if has_lists else [*writers, OWN]
    for name in settings.routes or ():
        check_known("route", name, known)
    return [name for name in known if name in (settings.routes or known)]


@dataclass(frozen=True)
class Routes:
    """`names` are compared. `specs` are all features, and `origins` as in `ScoredSplit`."""

    settings: FitSettings
    names: list[str]
    writers: list[FeatureSpec]
    specs: list[FeatureSpec]
    origins: Mapping[str, str]

    @property
    def for_rerank(self) -> str:
        """The route whose lists tune the weights for `rerank`, whether it is compared or not."""
        return OWN if self.settings.data.is_text else LISTS

    @property
    def tuned(self) -> list[str]:
        return [name for name in (LISTS, OWN, ALL) if name in (self.for_rerank, *self.names)]

    @property
    def writing(self) -> list[FeatureSpec]:
        """The writers that some route needs."""
        names = (*self.names, self.for_rerank)
        return [spec for spec in self.writers if any(spec in self.writers_of(n) for n in names)]

    @property
    def baseline_writer(self) -> str:
        """The one that stands in for the decoder where there are no lists."""
        names = [spec.name for spec in self.writers]
        return UNTRAINED if UNTRAINED in names else names[0]

    def writers_of(self, route: str) -> list[FeatureSpec]:
        return [spec for spec in self.writers if route in (spec.name, OWN, ALL)]

    def needs_lists(self, route: str) -> bool:
        return route in (DECODER, LISTS, ALL)

    def written(self, split: Split, writer: str) -> Split:
        folder = self.settings.space.work / "written"
        return split.made(folder / f"{split.name}.{writer}.jsonl", beam=BEAM)

    def baseline(self, split: Split) -> Split:
        """The lists whose first hypotheses are to be beaten."""
        return split if split.has_lists else self.written(split, self.baseline_writer)

    def scored(self, split: Split, route: str, unused: Container[str] = ()) -> ScoredSplit:
        """The lists of a tuned route."""
        specs = [spec for spec in self.specs if spec.name not in unused]
        if route == LISTS:
            return ScoredSplit(self.settings, split, specs, self.origins)
        size = BEAM * len(self.writers) + (split.largest_list if route == ALL else 0)
        merged = split.made(
            self.settings.space.work / "merged" / f"{split.name}.{route}.jsonl", beam=size
        )
        specs = [spec for spec in specs if not spec.feature.needs_given_lists]
        has_parts = route == ALL and OWN in self.tuned
        parts = (self.scored(split, LISTS), self.scored(split, OWN)) if has_parts else ()
        return ScoredSplit(self.settings, merged, specs, self.origins, route, parts)

    def lists_of(self, split: Split, route: str) -> Lists:
        """Of a route that is not tuned."""
        return (split if route == DECODER else self.written(split, route)).files.lists

    def list_steps(self, split: Split) -> list[Step]:
        """The writers translate the split, and their lists are merged for each route."""
        written = {spec.name: self.written(split, spec.name) for spec in self.writing}
        steps = [
            writing_step(self.settings, spec, self.origins, split, written[spec.name])
            for spec in self.writing
        ]
        for route in (name for name in self.tuned if name != LISTS):
            given = split if route == ALL else None
            steps.append(merging_step(given, written, self.scored(split, route).split))
        return steps
