"""The hooks by which notebooks and terminals show an object."""

from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from factorlab.display.page import Page


def _display() -> ModuleType:
    import factorlab.display

    return factorlab.display


class Shown:
    """A base of every class whose objects users look at.

    A notebook draws such an object, and `print` writes it as text. Neither raises, starts a long
    computation, or gives more than a summary of something large.
    """

    __slots__ = ()

    def view(self, *names: str, observed: Iterable[str] = ()) -> "Page":
        """Return what a notebook shows, with any results computed however long that takes.

        Parameters
        ----------
        *names : str
            Show only these variables: for a model, their neighbours and their CPDs.
        observed : list or mapping of names, optional
            The variables to shade in a model's graph.
        """
        page: Page = _display().view(self, names, observed)
        return page

    def to_dot(self) -> str:
        """Return the whole graph in Graphviz's DOT language.

        Raises
        ------
        ModelError
            If the object is not shown as a graph.
        """
        return str(_display().to_dot(self))

    def to_svg(self) -> str:
        """Return the whole graph, or else the chart, as the text of an SVG file.

        Raises
        ------
        ModelError
            If the object is shown as neither.
        TooLarge
            Over 500 nodes or 1,000 edges.
        """
        return str(_display().to_svg(self))

    def __str__(self) -> str:
        return str(_display().glance(self, "text"))

    def _repr_html_(self) -> str:
        return str(_display().glance(self, "html"))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        # IPython would prefer a subclass's __repr__ to a _repr_pretty_ here.
        return {"text/plain": str(self)}
