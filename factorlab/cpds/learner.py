"""How a CPD learns: the statistics that it can ask for, and what it does with them.

The E step knows no family of CPD. It delivers one of a few kinds of statistics, each weighted by
the posterior and by the cases' weights, and added up over the data and over tied nodes.
"""

import abc
import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import ModelError

if TYPE_CHECKING:
    from factorlab.cpds.base import CPD
    from factorlab.cpds.priors import Prior

C = TypeVar("C", bound="CPD")
T = TypeVar("T")


class Reads(enum.Enum):
    """A kind of statistics."""

    COUNTS = "a tuple: for each of `CPD.factors`, the expected counts of its cells"
    MOMENTS = "the `Moments` of the continuous parents and then the child, for each parent state"
    VARIANCES = "the same, but with zeros for the covariances, which is quicker"
    ROWS = "the `Rows` of the family, for a CPD that has no finite statistics"


class Block(NamedTuple):
    """Complete cases, as `CPD.log_prob` takes them. One with gaps comes once for each filling."""

    value: Array
    parents: Sequence[Array]
    weights: Array  # (cases,), positive
    spread: Array | None = None  # (cases, d, d): the covariance of a hidden `value` about it


class Rows(Protocol):
    """Blocks of cases, which may be read from disk again or lie on other machines."""

    def total(self, function: Callable[[Block], T]) -> T:
        """Apply `function` to one or more blocks, which may be empty, and `add` the results."""


class Chart(NamedTuple):
    """Coordinates for the free parameters about a CPD, which is at zero. Every vector is valid.

    They work best if the expected log-likelihood has a curvature of about one in each.
    """

    size: int
    cpd: Callable[[Array], "CPD"]
    #: Of `log_likelihood` plus `log_prior`, at a vector and for given statistics.
    gradient: Callable[[Array, Any], Array]


class Setting(NamedTuple):
    """What a learner is to fit."""

    child: Variable
    parents: tuple[Variable, ...]
    free: frozenset[str]  # those of `CPD.learnable` that may change; never empty
    prior: "Prior | None" = None
    complete: bool = False  # whether every case observes the whole family
    latent: bool = False  # whether some of it is never observed, so that starts must be uneven


class Learner(abc.ABC, Generic[C]):
    """Fits one CPD, through all iterations of one fit. `CPD.learner` makes it.

    Parameters
    ----------
    cpd : CPD
        The start, whose zeros are structural.
    setting : Setting

    Attributes
    ----------
    unseen : bool array of shape (P...), or None
        The parent states that the last update had no data for.
    floors : dict of tuple of int to array
        The parent states in which the last update held the covariance off collapse, each with
        the least variances (d,).
    note : str
        Anything else that users must know about the last update.
    converged : bool
        False if the last update stopped short of the optimum, so that another may gain.
    slack : float
        How far the last update may have lowered the objective, through rounding or a new limit.
    """

    #: `Reads.ROWS` needs a CPD of one factor, unless the setting is complete.
    reads: Reads
    #: The classes of prior that it takes.
    priors: ClassVar[tuple[type, ...]] = ()

    def __init__(self, cpd: C, setting: Setting) -> None:
        self.child, self.parents, self.free, prior, _, self.latent = setting
        self.prior = prior if isinstance(prior, self.priors) else None
        self.unseen: Array | None = None
        self.floors: dict[tuple[int, ...], Array] = {}
        self.note, self.slack, self.converged = "", 0.0, True

    @abc.abstractmethod
    def size(self, cpd: C) -> int:
        """Count the free parameters."""

    @abc.abstractmethod
    def update(self, cpd: C, statistics: Any) -> C:
        """Return the CPD with the highest `log_likelihood` plus `log_prior`, or one no worse.

        What the statistics say nothing about stays as it is in `cpd`.
        """

    def start(self, cpd: C, statistics: Any, rng: "np.random.Generator") -> C:
        """Draw the free parameters from a guess at the complete data, ruling nothing out."""
        return self.update(cpd, statistics)

    def log_likelihood(self, cpd: C, statistics: Any) -> float:
        """Return the expected log-likelihood of the family."""
        if self.reads is Reads.ROWS:
            return float(statistics.total(lambda b: b.weights @ cpd.log_prob(b.value, b.parents)))
        pairs = zip(statistics, cpd.factors(self.child, self.parents) or (), strict=True)
        return sum(float(n[n > 0] @ f.to(LogSumExp).values[n > 0]) for n, f in pairs)

    def log_prior(self, cpd: C) -> float:
        """Return the prior's term in the objective, up to a constant."""
        return 0.0

    def chart(self, cpd: C, statistics: Any) -> Chart:
        """Return coordinates about `cpd`, for gradient fitting."""
        raise ModelError(f"the {type(cpd).__name__} of {self.child.name!r} has no gradient; use EM")

    def conjugate(self, statistics: Any) -> tuple["Prior", float]:
        """Return the posterior over the parameters, and the log marginal likelihood."""
        raise ModelError(f"{self.child.name!r} has no conjugate prior; give it one, or fix it")


def add(a: Any, b: Any) -> Any:
    """Add two results: plain tuples item by item, and all else by ``+``. None is nothing."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(map(add, a, b)) if type(a) is tuple else a + b
