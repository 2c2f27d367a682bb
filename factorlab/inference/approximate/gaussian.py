"""Belief propagation on Gaussian models.

A message is a triangle of rows ``[R | z]`` that stands for ``exp(-|R x - z|^2 / 2)``, and is flat
where its diagonal is zero. Products and integrals are Givens rotations, so no precision is ever
subtracted from another. An observed component leaves its factors, and a standard normal stands in.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab import jit
from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture, from_moments
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.inference.approximate.graph import (
    Wiring,
    bounds,
    cells_of,
    schedule_of,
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

ROUNDING = 1e-14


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
        nodes = np.arange(len(graph.order))
        stages = nodes[: len(graph.dims)], schedule_of(schedule, g, graph.order), nodes
        self._triangles, report = np.zeros((rows, graph.places[-1])), np.zeros((rows, 2))
        widest = graph.widths.max() + 1
        run = _propagating.choose(engine.executor, 2e-4 * rows * (graph.widths**3).sum())
        run(
            g,
            stages,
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


@jit.plain
def _absorb(triangle: Array, row: Array) -> None:
    """Rotate a row into a triangle, and leave the row blank."""
    n = len(row) - 1
    for i in range(n):
        if row[i]:
            target = triangle[i * (n + 1) :]
            length = math.hypot(target[i], row[i])
            cosine, sine = target[i] / length, row[i] / length
            for j in range(i + 1, n + 1):
                a, b = target[j], row[j]
                target[j], row[j] = cosine * a + sine * b, cosine * b - sine * a
            target[i], row[i] = length, 0.0
    row[n] = 0.0


@jit.plain
def _multiply(triangle: Array, row: Array, message: Array, d: int, at: int, scale: float) -> None:
    """Multiply in a message over `d` components, which start at column `at`. `row` is blank."""
    for i in range(d):
        for j in range(d):
            row[at + j] = scale * message[i * (d + 1) + j]
        row[-1] = scale * message[i * (d + 1) + d]
        _absorb(triangle, row)


@jit.plain
def _clear(cells: Array) -> Array:
    for i in range(len(cells)):
        cells[i] = 0.0
    return cells


def propagate(
    g: Wiring,
    stages: tuple[Array, Array, Array],
    layout: tuple[Array, Array, Array],
    given: tuple[Array, Array, Array],
    options: tuple[float, int, float],
    state: tuple[Array, Array, Array],
    work: Array,
) -> None:
    """Pass messages for each case until the beliefs settle, in the stages of the discrete kernel.

    Parameters
    ----------
    layout : tuple
        Where each node's belief lies, each edge's messages, and each row's coefficients.
    given : tuple
        The coefficients, each case's right-hand sides, and which of its components are hidden.
    options : tuple
        Damping, max_iter and tol.
    state : tuple
        Room for the inward and outward messages, each case's beliefs, and its iterations and
        last change.
    """
    (places, slots, pointers), (damping, max_iter, tol) = layout, options
    variables, inward, outward = len(g.spans) - 1, state[0][0], state[0][1]
    for case in range(len(state[1])):
        sides, hidden, beliefs, report = (
            given[1][case],
            given[2][case],
            state[1][case],
            state[2][case],
        )
        _clear(inward)
        stage = 0
        while stage < 3:
            change = 0.0
            for node in stages[stage]:
                belief = beliefs[places[node] : places[node + 1]]
                if node < variables:
                    d, edges = (
                        g.starts[node + 1] - g.starts[node],
                        g.around[g.spans[node] : g.spans[node + 1]],
                    )
                    new, rest, row = (
                        _clear(work[0, : len(belief)]),
                        _clear(work[1, : len(belief)]),
                        _clear(work[2, : d + 1]),
                    )
                    for i in range(d):
                        new[i * (d + 2)] = not hidden[g.starts[node] + i]
                    for e in edges:
                        for i in range(len(new)):
                            outward[slots[e] + i] = new[i]
                        _multiply(new, row, inward[slots[e] :], d, 0, 1.0)
                    for i in range(len(edges) - 1, -1, -1):
                        _multiply(outward[slots[edges[i]] :], row, rest, d, 0, 1.0)
                        _multiply(rest, row, inward[slots[edges[i]] :], d, 0, 1.0)
                    for j in range(d + 1):  # a column of R by its own size, and z in deviations
                        size = 0.0
                        for i in range(j, len(new), d + 1):
                            size = max(size, abs(new[i]), abs(belief[i]))
                        for i in range(j, len(new), d + 1):
                            step = abs(new[i] - belief[i]) - ROUNDING * size
                            if step > 0:
                                change = max(change, step / size if j < d else step)
                            belief[i] = new[i]
                    continue
                first, last = g.firsts[node - variables], g.firsts[node - variables + 1]
                n = g.slots[last] - g.slots[first]
                row = _clear(work[2, : n + 1])
                for e in range(first, last):  # turn the columns, so that this edge's come last
                    d, turn = (
                        g.slots[e + 1] - g.slots[e],
                        g.slots[last] - g.slots[e + 1] - g.slots[first],
                    )
                    _clear(belief)
                    for other in range(first, last):
                        if other != e:
                            size, at = (
                                g.slots[other + 1] - g.slots[other],
                                (g.slots[other] + turn) % n,
                            )
                            _multiply(belief, row, outward[slots[other] :], size, at, 1.0)
                    for r in range(g.tables[node - variables], g.tables[node - variables + 1]):
                        for other in range(first, last):
                            for slot in range(g.slots[other], g.slots[other + 1]):
                                if hidden[g.starts[g.ends[other]] + slot - g.slots[other]]:
                                    row[(slot + turn) % n] = given[0][
                                        pointers[r] + slot - g.slots[first]
                                    ]
                        row[n] = sides[r]
                        _absorb(belief, row)
                    if stage == 1:
                        message, old = inward[slots[e] : slots[e + 1]], work[0]
                        for i in range(d):
                            for j in range(d + 1):
                                old[i * (d + 1) + j] = message[i * (d + 1) + j]
                                cell = belief[(n - d + i) * (n + 1) + n - d + j]
                                message[i * (d + 1) + j] = math.sqrt(1 - damping) * cell
                        _multiply(message, row[: d + 1], old, d, 0, math.sqrt(damping))
                    elif e == last - 1:
                        _multiply(belief, row, outward[slots[e] :], d, n - d, 1.0)
            if stage == 1:
                report[0], report[1] = report[0] + 1, change
            done = report[0] == max_iter or (stage > 0 and report[1] < tol)
            stage = stage + 1 if done else 1


_propagating = jit.Kernel(propagate, _nrt=False)
