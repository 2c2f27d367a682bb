"""SVG elements, and the colours of every picture.

Nodes are opaque and light, with dark text. Lines are grey, and text outside a node takes the
page's own colour. So one picture suits light and dark pages.
"""

from collections.abc import Iterable
from html import escape
from typing import Any, NamedTuple

INK, PAPER, GREY, ACCENT = "#1c2430", "#f7f9fc", "#7d8794", "#3d8bd9"
OBSERVED, DECISION, UTILITY, HEAT = "#c2c9d2", "#c4e6c3", "#fbe3a8", "#f29a6b"

Point = tuple[float, float]


class Svg(NamedTuple):
    """A picture: its size in pixels, its elements, and what it is for those who cannot see it."""

    width: float
    height: float
    body: str
    label: str

    def inline(self) -> str:
        """Write it for an HTML page, where it shrinks a little before it scrolls."""
        style = f"max-width:100%;min-width:{0.55 * self.width:.0f}px;height:auto;display:block"
        return self._root(style=style)

    def file(self) -> str:
        """Write it for a file of its own, which has no page to take a colour from."""
        return self._root(color=GREY)

    def _root(self, **attributes: str) -> str:
        width, height = round(self.width), round(self.height)
        return element(
            "svg",
            self.body,
            xmlns="http://www.w3.org/2000/svg",
            width=width,
            height=height,
            viewBox=f"0 0 {width} {height}",
            font_family="Helvetica,Arial,sans-serif",
            role="img",
            aria_label=self.label,
            **attributes,
        )


def element(tag: str, body: str = "", /, **attributes: Any) -> str:
    """Write an element around finished markup. An underscore in a name stands for a hyphen."""
    written = "".join(
        f' {name.replace("_", "-")}="{_short(x) if isinstance(x, float) else escape(str(x))}"'
        for name, x in attributes.items()
    )
    return f"<{tag}{written}>{body}</{tag}>" if body else f"<{tag}{written}/>"


def text(words: str, at: Point, size: float, anchor: str = "middle", **attributes: Any) -> str:
    """Write one line of text, whose middle is at the height of `at`."""
    x, y = float(at[0]), at[1] + 0.35 * size
    return element(
        "text", escape(words), x=x, y=y, font_size=size, text_anchor=anchor, **attributes
    )


def points(corners: Iterable[Point]) -> str:
    """Write coordinates for a polygon or a path."""
    return " ".join(f"{_short(x)},{_short(y)}" for x, y in corners)


def _short(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")
