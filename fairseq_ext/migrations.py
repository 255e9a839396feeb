"""What earlier releases stored, brought up to date as it is loaded.

No other code knows an old format. Each `migrate_` function changes parsed JSON in place, and
leaves whatever is damaged for the reader to report.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

_POSITION = re.compile(r"system[0-9]+")
_FIRST_GUARDS = ("copy", "empty", "repetition", "numbers", "length_ratio")
_LATER_GUARDS = (
    "preamble",
    "note",
    "thinking",
    "refusal",
    "language",
    "markup",
    "script",
    "omission",
)
# In version 1, each feature had its own marks for the source's place in a prompt.
_OLD_SLOTS = {
    "forward": r"\{source\}|\{text\}",
    "channel": r"\{source\}|\{text\}",
    "lm": r"\{source\}",
    "similarity": "(?!)",
}


def migrate_description(description: Any) -> None:
    """Migrate the description of a checkpoint or an export.

    Before version 3, a prompt was stored without escapes.
    """
    if description["format_version"] < 3 and description.get("kind") == "translation_reranker":
        settings = description.get("settings", {})
        settings.pop("chat_template", None)  # The template was always filled in.
        if settings.get("prompt"):
            settings["prompt"] = _with_escapes(settings["prompt"], _OLD_SLOTS["forward"])


def migrate_weights(weights: Any) -> None:
    """Migrate a weights file of version 1, whose fields have been checked."""
    for feature in weights.features:
        if (prompt := feature.options.get("prompt")) and feature.kind in _OLD_SLOTS:
            prompt = prompt.replace("\\n", "\n") if feature.kind == "lm" else prompt
            feature.options["prompt"] = _with_escapes(prompt, _OLD_SLOTS[feature.kind])
        elif feature.kind in ("forward", "channel") and not feature.value.endswith(".pt"):
            feature.options.setdefault("prompt", "")  # Then no model brought or demanded one.
    # The first release knew a pool's systems by position, and recorded no baseline.
    computed = {feature.name for feature in weights.features}
    positions = [n for n in weights.weights if _POSITION.fullmatch(n) and n not in computed]
    if positions and "decoder_rank" in weights.weights and "baseline" not in weights.tuning:
        for name in positions:
            weights.weights[name.replace("system", "position:")] = weights.weights.pop(name)
        logger.warning(
            f"These weights know {len(positions)} systems by position, so the files must be in "
            "the order that they were tuned in. Tune again to have them follow the names."
        )


def migrate_routes(record: dict[str, Any]) -> None:
    """Migrate routes from before version 3, which had only `writers` and `needs_lists`."""
    routes = record.get("routes")
    for name, route in routes.items() if isinstance(routes, dict) else ():
        writers = route.get("writers") if isinstance(route, dict) else None
        if not (isinstance(writers, list) and all(isinstance(each, dict) for each in writers)):
            continue
        route["proposers"] = [
            {"kind": "model", "name": each.get("name"), "size": route.get("beam"), "feature": each}
            for each in writers
        ]
        if route.get("needs_lists"):
            route["proposers"].append({"kind": "lists", "name": "decoder", "size": 0})
        # For a pool, the route `decoder` has weights that only name the baseline.
        route["reranks"] = bool(route.get("weights")) and name != "decoder"


def migrate_columns(columns: dict[str, float], system: str | None) -> None:
    """Migrate a scored hypothesis's columns: add the later guards, and drop a system's position."""
    for name in list(columns):
        if system and _POSITION.fullmatch(name):
            del columns[name]
        elif name.endswith("_length_ratio"):
            stem = name.removesuffix("length_ratio")
            if all(stem + part in columns for part in _FIRST_GUARDS):
                for part in _LATER_GUARDS:
                    columns.setdefault(stem + part, 0.0)


def former_cache_entries(root: Path, *, is_default: bool) -> Iterator[Path]:
    """Yield what earlier releases left in a cache's folder, which is unused and can be pruned."""
    key = "[0-9a-f]" * 32
    yield from (index.parent for index in root.glob(f"{key}/columns.json"))
    if is_default:  # They wrote nothing else to a --cache-dir.
        yield from root.glob("metric-scores.sqlite")
        yield from root.glob(f"prepared/{key}.????????.pt")
        for pattern in (f"converted/{key}", f"converted/{key}.tmp", f"ctranslate2/{key}"):
            yield from root.glob(pattern)


def _with_escapes(prompt: str, slots: str) -> str:
    """Rewrite an old prompt, in which all but the slots is literal text, in the current syntax."""
    parts = re.split(slots, prompt)
    escaped = (p.replace("{", "{{").replace("}", "}}").replace("\\n", "\\\\n") for p in parts)
    return "{source}".join(escaped)
