"""The report's two charts, as inline SVG."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

_WIDTH, _HEIGHT = 440, 230
_TOP, _BASE = 26, 186


def _columns(count: int) -> list[float]:
    return [(index + 0.5) * _WIDTH / count for index in range(count)]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{text}</text>'


def _chart(description: str, marks: list[str], ticks: Sequence[str], axis: str) -> str:
    frame = [
        f'<line class="axis" x1="0" x2="{_WIDTH}" y1="{_BASE}" y2="{_BASE}"/>',
        *(_text(x, _BASE + 17, tick) for x, tick in zip(_columns(len(ticks)), ticks, strict=True)),
        _text(_WIDTH / 2, _HEIGHT - 6, axis),
    ]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{description}">'
        f"{''.join(frame + marks)}</svg>"
    )


def oracle_chart(curve: Mapping[int, float], reached: float, show: Callable[[float], str]) -> str:
    """The oracle's score by list size, and a dashed line at the score of the translations."""
    low, high = min(reached, *curve.values()), max(reached, *curve.values())

    def height(score: float) -> float:
        return _BASE - 20 - (_BASE - 20 - _TOP) * (score - low) / (high - low or 1)

    points = list(zip(_columns(len(curve)), map(height, curve.values()), strict=True))
    level = height(reached)
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    marks = [
        f'<line class="level" x1="0" x2="{_WIDTH}" y1="{level:.1f}" y2="{level:.1f}"/>',
        _text(_WIDTH, level + 15, f"translations {show(reached)}", "end"),
        f'<polyline class="curve" points="{path}"/>',
    ]
    for (x, y), score in zip(points, curve.values(), strict=True):
        # A label that the dashed line would cross goes below its point.
        label = _text(x, y + 16 if 6 < y - level < 22 else y - 9, show(score), "value")
        marks += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5"/>', label]
    summary = ", ".join(f"{show(score)} at {size}" for size, score in curve.items())
    ticks = [str(size) for size in curve]
    return _chart(
        f"Oracle score by list size: {summary}", marks, ticks, "hypotheses to choose from"
    )


def rank_chart(ranks: Mapping[int, int], longest: int) -> str:
    """Ranks in groups that double in size: 1, 2, 3-4, 5-8. Rank 0 is "not in the list"."""
    groups: Counter[int] = Counter()
    for rank, count in ranks.items():
        if rank:
            groups[(rank - 1).bit_length()] += count
    bars = {}
    for group in range((longest - 1).bit_length() + 1):
        first, last = 2**group // 2 + 1, min(2**group, longest)
        bars[str(last) if first == last else f"{first}–{last}"] = groups[group]
    if 0 in ranks:
        bars["none"] = ranks[0]
    width, marks = min(0.7 * _WIDTH / len(bars), 70), []
    for x, count in zip(_columns(len(bars)), bars.values(), strict=True):
        height = (_BASE - _TOP) * count / max(bars.values())
        marks.append(
            f'<rect x="{x - width / 2:.1f}" y="{_BASE - height:.1f}" '
            f'width="{width:.1f}" height="{height:.1f}"/>'
        )
        marks.append(_text(x, _BASE - height - 6, f"{count:,}", "value"))
    summary = ", ".join(f"{count} at {name}" for name, count in bars.items())
    return _chart(f"Translations by rank: {summary}", marks, list(bars), "the decoder's rank")
