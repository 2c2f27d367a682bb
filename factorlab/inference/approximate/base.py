"""What the approximate engines and their posteriors share."""

import abc
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Scope
from factorlab.cpds.base import CPD
from factorlab.errors import ModelError
from factorlab.inference.approximate import trust
from factorlab.inference.approximate.graph import FactorGraph
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.engine import Engine, for_numpy
from factorlab.inference.results import BatchPosterior, Posterior, impossible
from factorlab.models.data import encode_data
from factorlab.models.evidence import Cases, Evidence, Soft, add_soft, encode_evidence
from factorlab.models.markov_net import MarkovNet, Stack
from factorlab.models.model import Model, Names, Node
from factorlab.models.snapshot import Snapshot
from factorlab.parallel import is_dask

SMALL_TABLE = 1 << 12  # cells


class Approximate(Engine):
    """An engine that refuses the queries it lacks, and says how far to trust the others.

    The beliefs from `believe` have a dict ``diagnostics``, of plain values, arrays with a first
    axis of rows, and dicts of such arrays.

    Attributes
    ----------
    stacks : tuple of Stack
        The tables of a discrete Markov network that `snapshot` leaves out.
    """

    exact = False
    #: Whether a small family that comes as several factors becomes one table.
    tabulates = False

    def __init__(self, model: Model | Snapshot, memory_limit: float | None, **options: Any) -> None:
        self.stacks: tuple[Stack, ...] = ()
        if isinstance(model, MarkovNet) and all(f.semiring is not Gaussian for f in model.singles):
            self.stacks, model = model.stacks, Snapshot(model.variables.values(), model.singles)
        model = Snapshot.of(model)
        super().__init__(tabulated(model) if self.tabulates else model, memory_limit)
        self._options: dict[str, Any] = options | {"memory_limit": memory_limit}

    @cached_property
    def graph(self) -> FactorGraph:
        """The model as flat arrays."""
        return FactorGraph(self.snapshot, self.stacks)

    def on(self, model: Snapshot) -> Self:
        """Return an engine of the same class and options for another model."""
        return type(self)(model, **self._options)

    def infer(
        self, evidence: Evidence | None = None, soft: Soft | None = None
    ) -> "ApproximatePosterior":
        """Condition the model on one case, as `Engine.infer` does, and warn of a poor result."""
        cases = encode_evidence(self.snapshot, evidence, for_numpy(self.snapshot, soft))
        return ApproximatePosterior(self.believe(cases, batched=False))

    def infer_batch(
        self, data: Any, soft: Soft | None = None, *, client: Any = None
    ) -> "ApproximateBatch":
        """Condition the model on each row, as `Engine.infer_batch` does, but with no `client`."""
        if client is not None:
            self.refuse("batches on a cluster", "an exact engine, or Gibbs(client=)")
        cases, index = encode_data(self.snapshot, data.compute() if is_dask(data) else data)
        cases = add_soft(self.snapshot, cases, for_numpy(self.snapshot, soft))
        return ApproximateBatch(self.believe(cases, batched=True), index)

    def log_evidence(self, data: Any) -> Array:
        """Return only the estimates (rows,) of the log evidence, with the warnings of a batch."""
        return self.infer_batch(data).log_evidence

    @abc.abstractmethod
    def believe(self, cases: Cases, batched: bool) -> Beliefs:
        """Return the numbers behind a posterior, for evidence that is already encoded."""

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Refuse, for an engine whose beliefs need no such step."""
        self.refuse("flat marginals", "believe")

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Refuse likewise."""
        return self.solve_marginals(cases)

    def solve_entropy(self, cases: Cases) -> float:
        """Refuse."""
        self.refuse("the entropy of all variables")

    def solve_draws(self, cases: Cases, n: int, rng: "np.random.Generator") -> Array | None:
        """Refuse."""
        self.refuse("samples", "Gibbs or an exact engine")

    def solve_best(self, *_: Any, **__: Any) -> list[Any]:
        """Refuse."""
        self.refuse("these explanations", "an exact engine, or mpe of BeliefPropagation")

    top_k = solve_marginal_map = solve_best

    def marginal_map(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse."""
        self.refuse("marginal_map")

    def refuse(self, what: str, instead: str = "an exact engine") -> NoReturn:
        """Raise `ModelError` for a query that this engine cannot answer."""
        raise ModelError(f"{type(self).__name__} does not give {what}; use {instead}")

    def warn(self, poor: Array, problem: str) -> None:
        """Warn once if any row is `poor`."""
        if poor.any():
            rows = f" (in {poor.sum():,} of {len(poor):,} rows)" if len(poor) > 1 else ""
            trust.warn(self, problem + rows)

    def warn_of_traps(self, trapped: Array, option: str) -> None:
        """Warn once if any row names a variable that is `trapped`, which `option` can free."""
        self.warn(
            trapped != "",
            f"is trapped: it gives no weight to a state of {max(trapped.tolist(), default='')!r} "
            "that is possible, and probable by belief propagation, so its answers cannot be "
            f"trusted; put variables that hold each other in place in one of {option}",
        )


class ApproximatePosterior(Posterior):
    """An estimate of a model given one case."""

    _beliefs: Any

    @property
    def diagnostics(self) -> dict[str, Any]:
        """How far to trust the estimates. Each engine lists its keys."""
        first: dict[str, Any] = _first_row(self._beliefs.diagnostics)
        return first

    def to_array(self, *names: Names) -> Array:
        """Return the marginals (variables, states) of the named variables, or of all in order.

        They must be discrete, with one number of states. Observed ones are point masses.
        """
        beliefs, model = self._beliefs, self._beliefs.engine.snapshot
        if self.log_evidence == -math.inf:
            raise impossible(model, beliefs.cases)
        chosen = list(look_up(as_names(names), model.number)) or slice(len(model.shown))
        starts, sizes = model.starts[:-1][chosen], np.diff(model.starts)[chosen]
        continuous = model.offsets.keys() & as_names(names) if names else model.offsets
        if continuous or sizes.min(initial=sizes.max(initial=0)) < sizes.max(initial=0):
            raise ModelError("to_array needs discrete variables with one number of states")
        return np.asarray(beliefs._cells()[starts[:, None] + np.arange(sizes.max(initial=0)), 0])

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}; approximate, by {type(self._beliefs.engine).__name__}>"


class ApproximateBatch(BatchPosterior):
    """An estimate of a model given each row of some data."""

    _beliefs: Any

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Those of `ApproximatePosterior`, where each figure has a first axis of rows."""
        return dict(self._beliefs.diagnostics)


def _first_row(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _first_row(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return value[0] if value.ndim > 1 else value.item(0)
    return value


def groups_of(groups: Iterable[Names], what: str) -> list[list[str]]:
    """List groups of names."""
    listed = list(groups) if isinstance(groups, Iterable) else [""]
    if any(isinstance(group, str) or not isinstance(group, Iterable) for group in listed):
        raise ModelError(f"{what} must be a list of lists of names, not {groups!r}")
    return [as_names([sorted(g) if isinstance(g, set | frozenset) else g]) for g in listed]


def tabulated(model: Snapshot) -> Snapshot:
    """Sum the auxiliary variables out of each family whose plain table is small."""
    if model.nodes is None or len(model.variables) == len(model.shown):
        return model

    def merge(node: Node) -> Node:
        child, parents, cpd, factors = node
        cells = math.prod([v.size for v in (child, *parents)])
        if len(factors or ()) > 1 and 0 < cells <= SMALL_TABLE:
            return node._replace(factors=CPD.factors(cpd, child, parents))
        return node

    return of_nodes([merge(node) for node in model.nodes])


def of_nodes(nodes: list[Node]) -> Snapshot:
    """Make the snapshot of a directed model."""
    factors = [factor for node in nodes for factor in node.factors or ()]
    return Snapshot([node.child for node in nodes], factors, nodes)
