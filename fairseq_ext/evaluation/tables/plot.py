"""The sweep over list sizes as a figure, with a panel for each metric."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_ext.evaluation.tables.table import ORACLE, Score, Table
from fairseq_ext.tuning.metrics import METRICS

_PANEL_INCHES, _HEIGHT_INCHES = 2.1, 2.1  # Three panels are as wide as a page's text.
_MOST_TICKS = 8
_STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3 fonts.
    "text.parse_math": False,  # A system's name is no formula.
}


def draw_sweep(table: Table) -> dict[str, bytes]:
    """Return the figure as `pdf` and as `png`. Bars show the deviation among the runs."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        size = (_PANEL_INCHES * max(len(table.signatures), 1.5), _HEIGHT_INCHES)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(1, len(table.signatures), squeeze=False)[0]
        for panel, metric in zip(panels, table.signatures, strict=True):
            lines = _draw_panel(panel, table, metric)
        names = [ORACLE, "Reranked", table.rows[0].name]
        figure.legend(lines, names, loc="outside upper center", ncols=3, frameon=False)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(png, format="png", dpi=300)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def _draw_panel(panel: Axes, table: Table, metric: str) -> list:
    """Return its three lines, which differ in shape too, for print without colour."""
    sizes = [point.size for point in table.sweep]

    def curve(scores: Sequence[Score], style: str, colour: str) -> object:
        means, bars = [s.mean for s in scores], [s.deviation or 0.0 for s in scores]
        looks = {"fmt": style, "color": colour, "markersize": 3.5, "linewidth": 1.2}
        return panel.errorbar(sizes, means, bars if table.runs > 1 else None, **looks)  # type: ignore[arg-type]

    lines = [
        curve([point.oracle[metric] for point in table.sweep], "s--", "#d55e00"),
        curve([point.reranked[metric] for point in table.sweep], "o-", "#0072b2"),
        panel.axhline(table.rows[0].scores[metric].mean, color="0.3", linestyle=":", linewidth=1),
    ]
    panel.set_xscale("log", base=2)
    ticks = sizes[:: -(-len(sizes) // _MOST_TICKS)]
    panel.set_xticks(ticks, list(map(str, ticks)))
    panel.minorticks_off()
    panel.set(xlabel="List size", ylabel=METRICS[metric].label)
    panel.grid(axis="y", color="0.9", linewidth=0.6)
    return lines
