"""Belief propagation on Gaussian models."""

from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture, from_moments
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.inference.approximate.gaussian_messages import propagating
from factorlab.inference.approximate.graph import (
    bounds,
    cells_of,
    stages_of,
    traverse,
    wire,
)
from factorlab.inference.approximate.rows import Rows
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.exact import VariableElimination
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot

if TYPE_CHECKING:
    from factorlab.inference.approximate.propagation import BeliefPropagation


class GaussianGraph:
    """A model of Gaussian factors alone, whose `wiring` has a cell for each component."""

    def __init__(self, model: Snapshot) -> None:
        self.rows = Rows(model.gaussians, model.offsets, model.components)
        scopes = [[model.number[v.name] for v in f.continuous] for f in model.gaussians]
        self.dims = np.array([v.dim for v in model.shown], np.int64)
        ends = np.array([v for scope in scopes for v in scope], np.int64)
        firsts = bounds(np.array([len(scope) for scope in scopes], np.int64))
        self.wiring = wire(self.dims, ends, firsts, self.rows.firsts)
        self.order, self.forest = traverse(self.wiring)
        #: The components of each node, and where its belief and each edge's messages lie.
        self.widths = np.concatenate([self.dims, np.diff(self.wiring.slots[firsts])])
        self.places, self.slots = (bounds(n * (n + 1)) for n in (self.widths, self.dims[ends]))

    @classmethod
    def of(cls, model: Snapshot) -> "GaussianGraph | None":
        """Make the graph, unless something is discrete, exact or not linear."""
        linear = all(node.factors is not None for node in model.nodes or ())
        noisy = not any(factor.has_exact_rows for factor in model.gaussians)
        continuous = len(model.offsets) == len(model.variables) > 0 and not model.factors
        return cls(model) if linear and noisy and continuous else None


class GaussianBeliefs(Beliefs):
    """The beliefs of each variable and each factor, for some cases."""

    def __init__(
        self, engine: "BeliefPropagation", cases: Cases, batched: bool, graph: GaussianGraph
    ) -> None:
        super().__init__(engine, cases, batched)
        self.graph, g, matrix, rows = graph, graph.wiring, graph.rows.matrix, cases.values.shape[1]
        what = f"the beliefs of {rows:,} cases"
        engine.limits.require(32 * rows * graph.places[-1], what, "Use smaller batches.")
        self._hidden, self._values = np.isnan(cases.values).T.copy(), np.nan_to_num(cases.values)
        sides = np.ascontiguousarray(graph.rows.sides - (matrix @ self._values).T)
        schedule = "flooding" if engine.schedule == "flooding" else "sequential"
        self._triangles, report = np.zeros((rows, graph.places[-1])), np.zeros((rows, 2))
        widest = graph.widths.max() + 1
        run = propagating.choose(engine.executor, 2e-4 * rows * (graph.widths**3).sum())
        run(
            g,
            stages_of(schedule, g, graph.order),
            (graph.places, graph.slots, matrix.indptr.astype(np.int64)),
            (matrix.data, sides, self._hidden),
            (engine.damping, engine.max_iter, engine.tol),
            (np.empty((2, graph.slots[-1])), self._triangles, report),
            np.empty((3, widest * widest)),
        )
        self.diagnostics = engine.report(*report.T)
        self.diagnostics |= {"schedule": schedule, "loops": not graph.forest}
        # The Bethe estimate: the model at the means, and the beliefs' volumes, each counted once.
        counts = np.concatenate([1 - np.diff(g.spans), np.ones(len(g.firsts) - 1)])
        volumes, means = self._hidden.sum(1) * LOG_2PI / 2, np.empty_like(self._values)
        self._by_dim = []
        for n in np.unique(graph.widths).tolist():
            some = np.flatnonzero(graph.widths == n)
            diagonals = self._triangles[:, graph.places[some, None] + (n + 2) * np.arange(n)]
            if not diagonals.all():
                raise ModelError(
                    "some belief is flat: the model is improper, or no factor alone says anything "
                    "of one variable; use an exact engine"
                )
            volumes -= np.log(diagonals).sum(2) @ counts[some]
            if len(some := some[some < len(graph.dims)]):
                components = g.starts[some, None] + np.arange(n)
                mean, cov = self._moments(some, components)
                means[components] = mean.transpose(1, 2, 0)
                self._by_dim.append((some, mean, cov))
        self._totals = volumes + graph.rows.logs(means).sum(0)

    def _moments(self, nodes: Array, components: Array) -> tuple[Array, Array]:
        """Return the moments (rows, nodes, n) and (rows, nodes, n, n) of nodes of one width."""
        n, hidden = components.shape[1], self._hidden[:, components]
        cells = self.graph.places[nodes, None, None] + np.arange(n * (n + 1)).reshape(n, n + 1)
        triangles = self._triangles[:, cells]
        roots = np.linalg.inv(triangles[..., :n]) if n > 1 else 1 / triangles[..., :n]
        roots *= hidden[..., None]
        return self._values.T[:, components] + (roots @ triangles[..., n:])[
            ..., 0
        ], roots @ roots.mT

    def _gaussian(self, variables: tuple[Variable, ...], mean: Array, cov: Array) -> Mixture:
        mean, cov = (mean, cov) if self.batched else (mean[0], cov[0])
        return Mixture(variables, wrap((), np.ones(mean.shape[:-1])), mean, cov, self._component)

    def _component(self, variables: tuple[Variable, ...]) -> GaussianFactor:
        joint = self.joint(variables)[1]
        return from_moments(variables, np.zeros(joint.batch_shape), joint.mean, joint.cov)

    @collector_paused
    def marginals(self) -> dict[str, Factor]:
        """Return the belief in each variable that some row misses."""
        shown, found = self.engine.snapshot.shown, {}
        for some, means, covs in self._by_dim:
            for i, v in enumerate(some.tolist()):
                if v not in self.cases.observed:
                    found[v] = self._gaussian((shown[v],), means[:, i], covs[:, i])
        return {shown[v].name: found[v] for v in sorted(found)}

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return the belief of a variable or of a factor's variables; any other joint is exact."""
        model, g = self.engine.snapshot, self.graph.wiring
        keep = look_up(as_names(names), model.number)
        holders = [(keep[0], list(keep))] if len(keep) == 1 else []
        if len(keep) > 1:
            holders = [(len(model.shown) + f, g.scope(f)) for f in g.owners[g.edges(keep[-1:])]]
        for node, scope in holders:
            if set(keep).issubset(scope):
                components = cells_of(g.starts, np.array(scope))
                mean, cov = self._moments(np.array([node]), components[None])
                at = cells_of(bounds(self.graph.dims[scope]), np.array([*map(scope.index, keep)]))
                variables = tuple([model.shown[v] for v in keep])
                return self.totals(), self._gaussian(
                    variables, mean[:, 0, at], cov[:, 0, at[:, None], at]
                )
        exact = VariableElimination(model, self.engine.limits.memory_limit)
        return self.totals(), exact.believe(self.cases, self.batched).joint(names)[1]
