"""What is shown of an object: a title, and some parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Protocol

from factorlab.display.words import plain
from factorlab.shown import Shown

LONGEST_LINE = 600


class Part(Protocol):
    """A table, a diagram or a chart."""

    def html(self) -> str:
        """Write it with no script, style sheet or id, so that a page can hold any number."""

    def text(self) -> str:
        """Write it for a terminal, in ASCII but for what users have named."""


@dataclass(frozen=True, repr=False)
class Page(Shown):
    """What `view` returns. A notebook draws it, and it prints and exports like its object.

    Attributes
    ----------
    title : str
    parts : sequence of Part or str
        A string is a note.
    """

    title: str
    parts: Sequence[Part | str]

    def html(self) -> str:
        """Write the parts side by side where there is room, and each note on its own line."""
        parts = [
            f'<div style="flex:100%;opacity:.75">{escape(plain(part, LONGEST_LINE))}</div>'
            if isinstance(part, str)
            else f'<div style="max-width:100%;overflow-x:auto">{part.html()}</div>'
            for part in self.parts
        ]
        # The classes keep MathJax 2 and 3 from typesetting what lies between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="display:flex;flex-wrap:wrap;'
            'align-items:flex-start;gap:6px 28px;font:13px Helvetica,Arial,sans-serif">'
            f'<div style="flex:100%;font-weight:600">{escape(plain(self.title, LONGEST_LINE))}'
            f"</div>{''.join(parts)}</div>"
        )

    def text(self) -> str:
        """Write the title, and the parts indented beneath it."""
        parts = [plain(p, LONGEST_LINE) if isinstance(p, str) else p.text() for p in self.parts]
        lines = [f"  {line}".rstrip() for part in parts for line in part.splitlines()]
        return "\n".join([plain(self.title, LONGEST_LINE), *lines])

    def __repr__(self) -> str:
        return self.text()
