"""Pictures and text for notebooks and terminals.

A view (see `views`) turns an object into a `Page` of tables, diagrams and charts, and each of
those writes itself as HTML or as text.
"""

from collections.abc import Iterable
from typing import Any, Literal

from factorlab.algebra.factor import as_names
from factorlab.display import dot, drawing
from factorlab.display.charts import Chart
from factorlab.display.diagram import Diagram
from factorlab.display.page import Page
from factorlab.display.views import look
from factorlab.display.views.base import Focus
from factorlab.errors import ModelError, TooLarge

MOST_NODES, MOST_EDGES = 500, 1000  # in an SVG file


def glance(thing: Any, form: Literal["html", "text"]) -> str:
    """Show an object quickly, or say why that cannot be done."""
    write = getattr(Page, form)
    try:
        return str(write(look(thing, Focus())))
    except Exception as error:  # a cell that only looks at an object must not fail
        why = f"It cannot be shown: {type(error).__name__}: {error}"
        return str(write(Page(type(thing).__name__, [why])))


def view(thing: Any, names: Iterable[str], observed: Iterable[str]) -> Page:
    """Do the work of `Shown.view`."""
    return look(thing, Focus(as_names(names), as_names([observed]), patient=True))


def to_dot(thing: Any) -> str:
    """Do the work of `Shown.to_dot`."""
    return dot.write(_picture(thing, Diagram))


def to_svg(thing: Any) -> str:
    """Do the work of `Shown.to_svg`."""
    picture = _picture(thing, Diagram, Chart)
    if isinstance(picture, Chart):
        return str(picture.svg().file())
    if len(picture.nodes) > MOST_NODES or len(picture.edges) > MOST_EDGES:
        raise TooLarge(
            f"{len(picture.nodes):,} nodes and {len(picture.edges):,} edges are too many to draw; "
            "choose some with .view(*names), or use .to_dot()"
        )
    return drawing.draw(picture).file()


def _picture(thing: Any, *kinds: type) -> Any:
    page = look(thing, Focus(patient=True, whole=True))
    for part in page.parts:
        if isinstance(part, kinds):
            return part
    raise ModelError(f"there is no picture to export of {page.title}")
