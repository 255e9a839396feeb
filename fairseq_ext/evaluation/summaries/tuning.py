"""Tuned weights and their scores as text."""

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.explaining import (
    describe_risk,
    describe_unused,
    negative_decoder_weight,
    weight_rows,
)
from fairseq_ext.evaluation.protocols import Weights
from fairseq_ext.evaluation.summaries.layout import printable, table
from fairseq_ext.tuning.metrics import METRICS, format_score


def score_table(weights: Weights) -> str:
    record = weights.tuning
    metric, decoder = record["metric"], record["decoder"]

    def gain(difference: float) -> str:
        return format_score(difference, metric, "+")

    baseline = printable(record["baseline"] or "decoder")
    rows = [[counted(record["lists"], "list"), METRICS[metric].label, "", ""]]
    rows.append([baseline, format_score(decoder, metric), "", ""])
    rows.append(
        ["tuned", format_score(record["tuned"], metric), gain(record["tuned"] - decoder), ""]
    )
    if record["cross_validated"] is not None:
        low, high = map(gain, record["cross_validated_interval"])
        score = format_score(record["cross_validated"], metric)
        held_out = record["cross_validated_gain"]
        rows.append(["cross-validated", score, gain(held_out), f"95%: {low} to {high}"])
        for domain, own in record["domains"].items():
            rows.append(
                [f"- {printable(domain)}", "", gain(own["gain"]), counted(own["lists"], "list")]
            )
        if abs(record["cross_validated"] - held_out - decoder) > 1e-6:
            note = "The cross-validated gain is over the system that the other folds found best."
            return f"{table(rows)}\n\n{note}"
    return table(rows)


def describe(weights: Weights) -> str:
    record = weights.tuning
    columns = [list(map(printable, row[:3])) for row in weight_rows(weights)]
    effects = ", ".join(_effect(name, **pair) for name, pair in record["side_effects"].items())
    parts = [
        score_table(weights),
        table(columns) if columns else "",
        printable(describe_unused(weights)),
        negative_decoder_weight(weights),
        describe_risk(weights),
    ]
    return "\n\n".join([*filter(None, parts), f"Side effects: {effects}."])


def _effect(name: str, decoder: float, tuned: float) -> str:
    if name == "words":
        return f"length {tuned / max(decoder, 1) - 1:+.1%}"
    return f"{METRICS[name].label} {decoder:.2f} to {tuned:.2f}"
