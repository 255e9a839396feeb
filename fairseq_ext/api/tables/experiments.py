"""The scored lists from which a table is made: those in `fit`'s OUT, or any two files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath, real_path
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.routes.table import PLAIN_RERANKING, ROUTES
from fairseq_ext.tuning.checks import fingerprint
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.weights import FILE_NAME, Weights


@dataclass(frozen=True)
class Split:
    """The lists of `valid` or `test`, in memory."""

    name: str
    path: StrPath
    lists: list[NBestList]

    @property
    def sample(self) -> NBestList:
        """A list with hypotheses, which shows what all of them hold."""
        return next((nbest for nbest in self.lists if nbest.hypotheses), self.lists[0])

    @property
    def hypotheses(self) -> list[Hypothesis]:
        return [each for nbest in self.lists for each in nbest.hypotheses]

    @property
    def texts(self) -> list[tuple[int, str]]:
        """The text of each of the `hypotheses`, with the index of its list."""
        return [(line, text) for line, nbest in enumerate(self.lists) for text in nbest.texts]


@dataclass(frozen=True)
class Experiment:
    """Lists to tune on and lists to test on.

    If they are from `fit`, `folder` is its OUT, `fitted` the weights there, and `weights` those of
    the `route` that the lists belong to.
    """

    valid: Split
    test: Split
    folder: Path | None = None
    route: str | None = None
    fitted: Weights = field(default_factory=lambda: Weights({}))
    weights: Weights = field(default_factory=lambda: Weights({}))

    @cached_property
    def test_parts(self) -> list[Split]:
        """The test lists of smaller routes, if between them they hold every text of this one."""
        paths = [_path(self.folder, "test", name) for name in ROUTES] if self.folder else []
        others = [_read("test", p) for p in paths if p.is_file() and p != self.test.path]
        parts = [each for each in others if len(each.texts) < len(self.test.texts)]
        is_covered = set(self.test.texts) <= {text for part in parts for text in part.texts}
        return parts if is_covered else []

    def check_suits(self, metric: Metric) -> None:
        """Refuse lists that lack the references or the target scores that the metric needs."""
        for split in (self.valid, self.test):
            if metric.is_given and not any(map(metric.judged, split.lists)):
                remedy = "Give another --metric, or the OUT of a `fit` with --target-scores"
                raise InputError("holds no target scores", remedy, path=split.path)
            if metric.needs_references and (bare := [n for n in split.lists if not n.references]):
                cause = f"{metric.label} needs references, and list {bare[0].id} has none"
                remedy = "Store them in the lists, with --reference to `score` or `convert`"
                raise InputError(cause, remedy, path=split.path)


def open_experiments(
    outs: Sequence[StrPath], route: str | None, valid: Sequence[StrPath], test: Sequence[StrPath]
) -> list[Experiment]:
    """Open an experiment for each OUT or pair of files. All must test the same sentences."""
    if bool(outs) == bool(valid or test) or len(valid) != len(test):
        remedy = "Give the OUT of `fit`, or else a --test file for each --valid file"
        raise InputError("expected one kind of scored lists, to tune on and to test on", remedy)
    if route and not outs:
        raise InputError("--route is for the OUT of `fit`", "Leave it out")
    experiments = list(map(_from_files, valid, test))
    for out in outs:
        experiments.append(_from_fit(out, experiments[0].route if experiments else route))
    first, seen = experiments[0].test, set()
    for each in experiments:
        if fingerprint(each.valid.lists) == fingerprint(each.test.lists):
            cause = f"has the same lists as {each.valid.path}, which would overstate every gain"
            raise InputError(cause, "Test on other sentences", path=each.test.path)
        if _sentences(each.test) != _sentences(first):
            cause = f"has other sentences or references than {first.path}"
            raise InputError(cause, "Give runs with one test set", path=each.test.path)
        if (files := (real_path(each.valid.path), real_path(each.test.path))) in seen:
            cause = "is given twice, which would understate the deviation"
            raise InputError(cause, "Give each run once", path=each.folder or each.valid.path)
        seen.add(files)
    return experiments


def _sentences(split: Split) -> list[object]:
    return [(nbest.source, nbest.references) for nbest in split.lists]


def _from_files(valid: StrPath, test: StrPath) -> Experiment:
    return Experiment(
        Split("valid", valid, list(NBestFile(valid))), Split("test", test, list(NBestFile(test)))
    )


def _from_fit(out: StrPath, route: str | None) -> Experiment:
    """Open the experiment of one route in `fit`'s OUT.

    Without a `route`, take the one that `fit` kept, or else the best one that reranks.
    """
    folder = Path(out)
    if not (folder / FILE_NAME).is_file():
        remedy = "Give the OUT of a `fit` that has finished, or scored lists as --valid and --test"
        raise InputError(f"is no folder with a {FILE_NAME}", remedy, path=out)
    fitted = Weights.load(folder)
    routes = {name: each.weights for name, each in fitted.routes.items() if each.reranks}
    for name in ROUTES:  # The route whose weights `rerank` takes need not have been compared.
        if _path(folder, "valid", name).is_file():
            routes.setdefault(name, fitted)
    route = route or next(iter(routes), PLAIN_RERANKING)
    if routes and route not in routes:
        cause = f"has no route {route!r} that reranks"
        raise InputError(cause, f"Choose --route from {', '.join(routes)}", path=out)
    valid, test = (_read(name, _path(folder, name, route)) for name in ("valid", "test"))
    return Experiment(valid, test, folder, route, fitted, routes[route])


def _path(folder: Path, split: str, route: str) -> Path:
    return folder / (f"{split}.jsonl" if route == PLAIN_RERANKING else f"{split}.{route}.jsonl")


def _read(split: str, path: Path) -> Split:
    if not path.is_file():
        raise InputError("no such file", f"Run `fit` on DATA that has a {split} split", path=path)
    as_they_are = ReadingOptions(remove_bpe="none")  # `fit` has cleaned them.
    return Split(split, path, list(NBestFile(path, options=as_they_are, warns=False)))
