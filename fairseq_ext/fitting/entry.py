"""`fit`, which sorts its keywords into dataclasses of settings and carries out the plan."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath
from fairseq_ext.fitting.data import Data, SideFiles
from fairseq_ext.fitting.plan import Fitted, carry_out
from fairseq_ext.fitting.settings import FitSettings, MetricSettings, TrainingSettings
from fairseq_ext.fitting.steps import Workspace
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.tuning.tuner import TuningSettings

Settings = TypeVar("Settings")

_GROUPS = (TrainingSettings, MetricSettings, TuningSettings, SideFiles, ReadingOptions)
# No column is excluded, because each route has other ones.
FLAGS = [f.name for group in _GROUPS for f in fields(group) if f.name not in ("model", "exclude")]


def fit(
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    model: StrPath | None = None,
    features: Sequence[FeatureSpec | str] = (),
    *,
    routes: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
    command: str | None = None,
    **flags: Any,
) -> Fitted:
    """Train on the split `train` of `data`, tune on `valid` and judge on `test`.

    `data` is a folder of splits, or PO, XLIFF, TMX and table files, or a folder of them. Without
    `valid`, that is drawn from `train`. `languages` are the codes of the source and the target,
    for files that have more than two, or the other direction.

    The weights are `out`/weights.json. What an earlier call left in `out` is reused if it is up to
    date, and an interrupted call goes on where it stopped. `routes` limits those that are compared.
    The report shows `command`. The `flags` are those of `fairseq-ext fit`:

    - `model_options` maps the words after --model to their values, and `translator_updates` trains
      a small translation model from scratch, as `reverse_updates` does for the other direction.
      `student` is a list of files with further sources, perhaps empty, and adds that route.
    - `trust_pairs` skips the checks for slipped lines and wrong languages. `no_memory` keeps no
      translation memory in `out`.
    - `metric` is the one to train and tune for: by default the target scores, if there are any, or
      else `bleu+chrf`. The verdict also shows `metrics`, and `tokenize` is sacrebleu's tokenizer.
    - `keep_length`, `baseline`, `seed`, `allow_faults` and `bad_at` are as for `tune`.
    - `target_scores`, `documents` and `glossary` are files, and `{split}` in a name is the split.
    - `format`, `beam`, `remove_bpe`, `unescape` and `text_key` are as for `read_lists`.
    """
    for name in flags:
        check_known("argument", name, FLAGS)
    if languages is not None and (isinstance(languages, str) or len(languages) != 2):
        raise InputError("`languages` must be two codes", 'Give a pair such as ("en", "de")')
    paths = list(map(Path, [data] if isinstance(data, str | PathLike) else data))
    reading, side_files = _group(ReadingOptions, flags), _group(SideFiles, flags)
    splits = Data(paths, reading, side_files, LanguagePair(*languages or ()))
    measuring = _group(MetricSettings, flags)
    if not flags.get("metric") and splits.has_scores:
        measuring = replace(measuring, metric="file")
    settings = FitSettings(
        data=splits,
        space=Workspace(Path(out)),
        training=_group(TrainingSettings, {**flags, "model": model and str(model)}),
        features=name_features(features, measuring.tokenize),
        measuring=measuring,
        tuning=_group(TuningSettings, flags),
        options=options or ScoringOptions(),
        progress=progress,
        routes=[routes] if isinstance(routes, str) else routes,
        command=command,
    )
    with settings.space.locked():
        return carry_out(settings)


def _group(group: type[Settings], flags: Mapping[str, Any]) -> Settings:
    """Return a dataclass with the flags that are its fields. None leaves a field at its default."""
    names = group.__annotations__
    return group(**{name: flags[name] for name in names if flags.get(name) is not None})
