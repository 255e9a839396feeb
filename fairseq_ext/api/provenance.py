"""What made a stored column, so that one from another model or setting is not taken for it."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features import FEATURES
from fairseq_ext.features.options import option_help
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.lists.nbest import SCORED_BY, NBestList
from fairseq_ext.weights import model_hash

Maker = dict[str, Any]
_BORROWED = "vocabulary or base"  # The hash of what a model reads from outside its own path.
WHOLE_LIST = "reads the whole list"  # Said of a reranker with joint layers.
# What only one side knows, such as the hash of a model that is not on this machine, is no mismatch.
_MAY_BE_UNKNOWN = ("model", "revision", _BORROWED, WHOLE_LIST)
# Moses's format names no makers, so there these are known by the usual names of their columns.
_KNOWN_BY_NAME = name_features(["mbr=chrf", "mbr=bleu", "mbr=comet", "mbr=metricx", "guards"])


def makers(
    specs: Iterable[FeatureSpec], hashes: Mapping[str, str] | None = None
) -> dict[str, Maker]:
    """Return a record of each feature's kind, options and model, by the feature's name.

    A local model is known by its hash, which `hashes` may have already.
    """
    found = {}
    for spec in (spec for spec in specs if not spec.feature.list_files):
        maker: Maker = {"kind": spec.kind, **spec.options}
        if spec.feature.value_name != "MODEL":
            maker["value"] = spec.value
        if spec.feature.metric_name != "bleu":
            maker.pop("tokenize", None)
        if model := spec.model:
            maker = {key: text for key, text in maker.items() if key not in ("model", *model.files)}
            if digest := (hashes or {}).get(spec.name) or model_hash(spec):
                own, _, borrowed = digest.partition("+")
                maker |= {"model": own[:16], _BORROWED: borrowed[:16]}
            else:
                maker |= {"model": model.name, "revision": model.pinned().revision}
        found[spec.name] = {key: text for key, text in maker.items() if text and text != "no"}
    return found


def stored_makers(record: Mapping[str, Any]) -> dict[str, Maker]:
    """Return what made each stored feature, from a list's `extra` or the weights' `tuning`.

    A column from another tool has no such record.
    """
    stored = record.get(SCORED_BY)
    items = stored.items() if isinstance(stored, dict) else ()
    return {name: maker for name, maker in items if isinstance(maker, dict)}


def stored_features(nbest: NBestList) -> list[FeatureSpec]:
    """Return the features whose columns a list holds. A local model has its hash for a name."""
    specs = {spec.name: spec for spec in _KNOWN_BY_NAME}
    for name, maker in stored_makers(nbest.extra).items():
        with suppress(InputError):  # A kind that this release lacks is a column like any other.
            specs[name] = _spec_of(name, {key: str(text) for key, text in maker.items()})
    held = [hypothesis.features.keys() for hypothesis in nbest.hypotheses]
    return [s for s in specs.values() if held and all(own >= set(s.columns) for own in held)]


def _spec_of(name: str, maker: Mapping[str, str]) -> FeatureSpec:
    check_known("feature", kind := maker.get("kind", ""), FEATURES)
    options = {key: maker[key] for key in option_help(FEATURES[kind]) if key in maker}
    return FeatureSpec(kind, maker.get("value", maker.get("model", "")), name=name, options=options)


def with_makers(nbest: NBestList, new: Mapping[str, Maker], names: Iterable[str]) -> None:
    """Note that the features of these `names` have been scored anew."""
    known = {
        name: maker for name, maker in stored_makers(nbest.extra).items() if name not in set(names)
    }
    nbest.extra = {key: value for key, value in nbest.extra.items() if key != SCORED_BY}
    if known or new:
        nbest.extra[SCORED_BY] = known | dict(new)


def common_makers(
    lists: Iterable[NBestList], wanted: Mapping[str, Maker], ignored: Container[str]
) -> dict[str, Maker]:
    """Return what made the stored columns. All lists must agree on that, and with `wanted`."""
    found = dict(wanted)
    for nbest in lists:
        for name, maker in stored_makers(nbest.extra).items():
            if name not in ignored:  # One list may know more of a model than those before it.
                known = {key: maker[key] for key in _MAY_BE_UNKNOWN if key in maker}
                found[name] = known | found.get(name, maker)
        check_makers(nbest, found)
    return found


def check_makers(nbest: NBestList, wanted: Mapping[str, Maker]) -> None:
    for name, found in stored_makers(nbest.extra).items():
        expected = wanted.get(name, found)
        for key in sorted(found.keys() | expected.keys()):
            is_unknown = key in _MAY_BE_UNKNOWN and not (key in found and key in expected)
            if found.get(key) != expected.get(key) and not is_unknown:
                then, now = (
                    f"{each[key]!r:.80}" if key in each else "none" for each in (found, expected)
                )
                raise InputError(
                    f"in list {nbest.id}, {name} was scored with the {key} {then}, "
                    f"and {now} is expected",
                    "Run `fairseq-ext score` again with the same feature for all lists",
                )
