"""Curves over steps, in panels that share their horizontal axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from factorlab.aliases import Array
from factorlab.display.svg import ACCENT, GREY, Svg, element, points, text
from factorlab.display.table import tabulate
from factorlab.display.words import estimate, plain, span, width

WIDTH, BINS, TYPE = 480.0, 240, 11


class Panel(NamedTuple):
    """Values (steps,), perhaps with standard deviations. Probabilities are drawn as an area."""

    label: str
    values: Array
    sd: Array | None = None
    probability: bool = False


@dataclass(frozen=True)
class Chart:
    """Panels of equal length, whose steps are called `unit` and counted from zero."""

    unit: str
    panels: Sequence[Panel]
    height: float = 64.0  # of a panel that is not of probabilities

    def html(self) -> str:
        """Draw it."""
        return self.svg().inline()

    def text(self) -> str:
        """Write the first and the last steps as a table."""
        panels = self.panels
        return tabulate(
            [(self.unit, range(len(panels[0].values)))],
            [panel.label for panel in panels],
            lambda at: [
                p.values[at] if p.sd is None else estimate(p.values[at], p.sd[at]) for p in panels
            ],
            most=12,
        ).text()

    def svg(self) -> Svg:
        """Draw the panels one above another. A band reaches two deviations to either side."""
        left = max(width(plain(panel.label), TYPE) for panel in self.panels) + 10
        steps, top, right, parts = len(self.panels[0].values), 6.0, 0.0, []
        for panel in self.panels:
            height = 20.0 if panel.probability else self.height
            marks, ticks = _plot(panel, height)
            marks += text(plain(panel.label), (-6, height / 2), TYPE, "end")
            for tick, y in zip(ticks, (height - 4, 4), strict=False):
                marks += text(tick, (WIDTH + 5, y), TYPE - 1, "start", opacity="0.75")
                right = max(right, width(tick, TYPE - 1))
            parts.append(element("g", marks, transform=f"translate({points([(left, top)])})"))
            top += height + (4 if panel.probability else 8)
        parts.append(text("0", (left, top + 6), TYPE, "start"))
        bands = any(panel.sd is not None for panel in self.panels) * " (bands reach 2 sd)"
        parts.append(text(self.unit + bands, (left + WIDTH / 2, top + 6), TYPE))
        parts.append(text(f"{steps - 1:,}", (left + WIDTH, top + 6), TYPE, "end"))
        body = element("g", "".join(parts), fill="currentColor")
        return Svg(left + WIDTH + right + 10, top + 16, body, f"curves over {steps:,} {self.unit}s")


def _plot(panel: Panel, height: float) -> tuple[str, Sequence[str]]:
    """Return a panel's marks, and the values at its foot and its top."""
    frame = element("rect", width=WIDTH, height=height, fill=f"{GREY}1f")
    reach = 0.0 if panel.sd is None else 2 * panel.sd
    steps = np.flatnonzero(np.isfinite(panel.values + reach))
    if not len(steps):
        return frame, ()
    # Many steps share a bin: its line is their mean, and its band holds them all.
    values, lows, highs = (
        x[steps] for x in (panel.values, panel.values - reach, panel.values + reach)
    )
    starts = np.unique(np.linspace(0, len(steps), BINS, endpoint=False).astype(int))
    counts = np.diff(starts, append=len(steps))
    xs = np.add.reduceat(steps, starts) / counts * WIDTH / max(len(panel.values) - 1, 1)
    values = np.add.reduceat(values, starts) / counts
    lows, highs = np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)
    foot, head = (0.0, 1.0) if panel.probability else (lows.min(), highs.max())

    def line(ys: Array) -> list[tuple[float, float]]:
        shares = (ys - foot) / (head - foot) if head > foot else np.full(len(ys), 0.5)
        found = list(zip(xs, height * (1 - shares), strict=True))
        return found if len(panel.values) > 1 else [*found, (WIDTH, found[0][1])]

    if panel.probability:
        area = line(values) + line(0 * values)[::-1][:: max(1, len(values) - 1)]
        return frame + element("polygon", points=points(area), fill=ACCENT), ()
    marks = [frame]
    if (highs > lows).any():
        band = points(line(highs) + line(lows)[::-1])
        marks.append(element("polygon", points=band, fill=f"{ACCENT}55"))
    stroke = {"fill": "none", "stroke": ACCENT, "stroke_width": 1.6, "stroke_linejoin": "round"}
    marks.append(element("polyline", points=points(line(values)), **stroke))
    return "".join(marks), span(foot, head)
