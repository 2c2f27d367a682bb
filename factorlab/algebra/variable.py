"""Named random variables and their state labels."""

import functools
import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from factorlab.aliases import Label
from factorlab.errors import EvidenceError, ModelError, listing

T = TypeVar("T")


class Variable:
    """A discrete variable with labelled states, or a continuous vector.

    Variables are immutable, and equal when their names and domains are.

    Parameters
    ----------
    name : str
    states : int or sequence of labels, optional
        A count ``k`` stands for the labels ``0..k-1``.
    dim : int, optional
        The length of a continuous variable. Give either this or `states`.

    Examples
    --------
    >>> Variable("Rain", ["no", "yes"]).index("yes")
    1
    """

    __slots__ = ("_dim", "_name", "_positions", "_states")

    def __init__(
        self, name: str, states: int | Iterable[Label] | None = None, *, dim: int | None = None
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"a variable's name must be a non-empty string, not {name!r}")
        if (states is None) == (dim is None):
            raise ModelError(f"variable {name!r} needs either states or dim")
        self._name = str(name)
        self._dim = None if dim is None else _count(name, "dim", dim)
        self._positions: dict[Label, int] = {}
        if isinstance(states, (list, tuple, Iterable)):  # the first two are quick to test
            self._positions = _number_labels(name, states)
        elif states is not None:
            self._positions = _number_range(_count(name, "the number of states", states))
        self._states = tuple(self._positions)

    @property
    def name(self) -> str:
        """The variable's name."""
        return self._name

    @property
    def states(self) -> tuple[Label, ...]:
        """The state labels in table order; empty if continuous."""
        return self._states

    @property
    def size(self) -> int:
        """The number of states; 0 if continuous."""
        return len(self._states)

    @property
    def dim(self) -> int | None:
        """The length of a continuous variable; None if discrete."""
        return self._dim

    @property
    def discrete(self) -> bool:
        """Whether the variable has states."""
        return self._dim is None

    def index(self, label: Label) -> int:
        """Return the position of a state label.

        A label that is not there as given may match the one state that is spelled like it:
        ``True`` for ``"TRUE"``, ``2`` for ``"2"``, ``" Yes"`` for ``"yes"``.

        Raises
        ------
        EvidenceError
            If no state matches, or several do.
        """
        try:
            return self._positions[label]
        except (KeyError, TypeError):
            wanted = spelling(label)
            matches = [i for i, state in enumerate(self._states) if spelling(state) == wanted]
        if len(matches) != 1:
            raise EvidenceError(
                f"{label!r} is not a state of {self._name!r}; "
                f"its states are {listing(self._states)}"
            )
        return matches[0]

    @property
    def columns(self) -> list[str]:
        """Its columns in a DataFrame: the name, or ``X[0]``, ``X[1]``, ... for a vector."""
        if (self._dim or 1) == 1:
            return [self._name]
        return [f"{self._name}[{i}]" for i in range(self._dim or 0)]

    def value(self, given: Any) -> list[float]:
        """Check a continuous variable's value, and return its components, with NaN where missing.

        Raises
        ------
        EvidenceError
        """
        if self._dim == 1 and isinstance(given, float) and abs(given) != math.inf:
            return [given]
        try:
            value = np.array(math.nan if is_missing(given) else given, float, ndmin=1)
        except (TypeError, ValueError):
            raise EvidenceError(
                f"{self._name!r} is continuous, and {given!r} is no number"
            ) from None
        if value.shape != (self._dim,):
            if value.shape == (1,) and math.isnan(value[0]):
                return [math.nan] * (self._dim or 0)
            raise EvidenceError(f"{self._name!r} needs {self._dim} numbers, not {given!r}")
        components: list[float] = value.tolist()
        if math.inf in map(abs, components):
            raise EvidenceError(f"the value of {self._name!r} must be finite, not {given!r}")
        return components

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Variable)
            and (self._name, self._states, self._dim) == (other._name, other._states, other._dim)
        )

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        domain = f"[{listing(self._states)}]" if self.discrete else f"dim={self._dim}"
        return f"Variable({self._name!r}, {domain})"


def spelling(label: object) -> str:
    """Write a label without what people vary: letter case, outer spaces, a trailing ``.0``."""
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    return composed(str(label)).strip().casefold()


def composed(text: str) -> str:
    """Join accents to their letters, which some systems store apart."""
    if text.isascii():
        return text
    import unicodedata

    return unicodedata.normalize("NFC", text)


def is_missing(value: Any) -> bool:
    """Say whether `value` is None, NaN or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True
    except ValueError:  # an array is not a missing value
        return False


def unknown_variable(name: object, known: Iterable[str]) -> EvidenceError:
    """Make the error for a name that is not among `known`."""
    import difflib

    known = list(known)
    spelled = {spelling(other): other for other in known[:5000]}
    close = difflib.get_close_matches(spelling(name), spelled, n=1)
    hint = f" (did you mean {spelled[close[0]]!r}?)" if close else ""
    return EvidenceError(f"unknown variable {name!r}{hint}; the variables are {listing(known, 40)}")


def look_up(names: Sequence[str], known: Mapping[str, T]) -> tuple[T, ...]:
    """Return what `known` has for each of `names`, which must be in it and distinct."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown_variable(name, known)
    if len(set(names)) < len(names):
        raise EvidenceError(f"{Counter(names).most_common(1)[0][0]!r} is named more than once")
    return tuple([known[name] for name in names])


def collect(variables: Iterable[Variable]) -> dict[str, Variable]:
    """Index variables by name, and refuse two that share a name and differ."""
    found: dict[str, Variable] = {}
    for variable in variables:
        first = found.setdefault(variable._name, variable)
        if first is not variable and first != variable:
            raise ModelError(
                f"two variables are named {variable.name!r} and their domains differ: "
                f"{first!r} and {variable!r}"
            )
    return found


def names_of(variables: Iterable[Variable]) -> list[str]:
    """List the names of very many variables, without a call for each."""
    return [variable._name for variable in variables]


def sizes_of(variables: Iterable[Variable]) -> list[int]:
    """List their numbers of states likewise."""
    return [len(variable._states) for variable in variables]


def _count(name: str, what: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ModelError(f"{what} of {name!r} must be a positive integer, not {value!r}")
    return int(value)


@functools.lru_cache(maxsize=64)
def _number_range(count: int) -> dict[Label, int]:
    return {i: i for i in range(count)}


def _number_labels(name: str, states: Iterable[Label]) -> dict[Label, int]:
    if isinstance(states, (str, bytes, set, frozenset, dict)):
        raise ModelError(f"the states of {name!r} must be a list of labels, not {states!r}")
    labels = [label.item() if isinstance(label, np.generic) else label for label in states]
    try:
        positions = {label: i for i, label in enumerate(labels)}
    except TypeError:
        raise ModelError(f"the states of {name!r} must be hashable: {listing(labels)}") from None
    if not labels or len(positions) < len(labels):
        raise ModelError(f"{name!r} needs one or more distinct states, not [{listing(labels)}]")
    if any(map(is_missing, labels)):
        raise ModelError(f"None and NaN mean missing, and cannot be states of {name!r}")
    return positions
