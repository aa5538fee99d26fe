"""tutti's speed over the fastest peer's, as an SVG chart."""

import math
from html import escape

from .process import Failure
from .results import Results, mean_ratio
from .tables import rounded

# There is no background: these colours read on a white page and on a black one.
INK, AHEAD, BEHIND = "#737d8a", "#2f7de1", "#c9601a"
WIDTH, TOP, ROW = 800, 78, 26
LEFT, RIGHT = 140, 470  # Of the axis.
SPEEDS, PEERS = 605, 625  # Where those columns end and begin.


def text(x: float, y: float, words: str, anchor: str = "start", bold: bool = False,
         colour: str = INK) -> str:
    return (f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}"'
            f' font-weight="{700 if bold else 400}">{escape(words)}</text>')


class Axis:
    """Logarithmic, so that twice as fast and half as fast are bars of one length."""

    def __init__(self, ratios: list[float]) -> None:
        self.low = math.floor(math.log2(min(*ratios, 1)))
        self.high = math.ceil(math.log2(max(*ratios, 2)))

    def x(self, ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - self.low) / (self.high - self.low)

    def grid(self, bottom: float) -> list[str]:
        parts = []
        for ratio in (2.0**power for power in range(self.low, self.high + 1)):
            parts.append(f'<path d="M{self.x(ratio):.0f} {TOP}V{bottom}" stroke="{INK}"'
                         f' opacity="{1 if ratio == 1 else 0.25}"/>')
            parts.append(text(self.x(ratio), TOP - 8, f"{ratio:g}×", "middle"))
        return parts

    def bar(self, top: float, name: str, ratio: float, bold: bool = False) -> list[str]:
        begin, end = sorted([self.x(1), self.x(ratio)])
        colour = AHEAD if ratio >= 1 else BEHIND
        return [text(LEFT - 10, top + 18, name, "end", bold),
                f'<rect x="{begin:.1f}" y="{top + 5}" width="{end - begin:.1f}"'
                f' height="{ROW - 10}" fill="{colour}"/>',
                text(end + 6, top + 18, f"{ratio:.2f}×", bold=True, colour=colour)]


def svg(results: Results) -> str:
    standings = sorted(results.standings(), key=lambda standing: -standing.ratio)
    if not standings:
        raise Failure("there is nothing to plot until tutti and a --peer have trained one model")
    title = "Training speed: tutti over the fastest peer"
    axis = Axis([standing.ratio for standing in standings])
    last = TOP + ROW * len(standings) + 8
    parts = [text(10, 20, title, bold=True), text(10, 40, results.machine),
             text(SPEEDS, TOP - 8, "Samples/s", "end"), text(PEERS, TOP - 8, "Fastest peer"),
             *axis.grid(last + ROW)]
    for row, standing in enumerate(standings):
        top = TOP + ROW * row
        parts += axis.bar(top, standing.model, standing.ratio)
        parts += [text(SPEEDS, top + 18, rounded(standing.speed), "end"),
                  text(PEERS, top + 18, standing.peer)]
    parts += axis.bar(last, "Geometric mean", mean_ratio(standings), bold=True)
    height = last + ROW + 10
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" role="img">',
        f"<title>{title}</title>", *parts, "</svg>", ""])
