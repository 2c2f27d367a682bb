"""Mean field: the product of independent clusters that lies closest to the posterior."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra import tables
from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import STATE, Array, Scope
from factorlab.inference.approximate import messages
from factorlab.inference.approximate.base import groups_of
from factorlab.inference.approximate.graph import Given, bounds, cells_of, wire
from factorlab.inference.approximate.iterative import Iterative, Solution
from factorlab.inference.approximate.propagation import CELL_TIME, BeliefPropagation
from factorlab.inference.exact import JunctionTree
from factorlab.models.evidence import Cases
from factorlab.models.model import Model, Names
from factorlab.models.snapshot import Snapshot


class MeanField(Iterative):
    """Raise a lower bound on the log evidence, one variable or one cluster at a time.

    The log evidence that it reports is that bound. The result is a local optimum, which tends
    to be too sure of itself. ``diagnostics`` has ``lower_bound``, ``converged``, ``iterations``,
    ``residual`` (the largest change of a probability in the last iteration) and ``trapped`` (a
    variable that zeros keep from a probable state, or ""), which gives a warning.

    Parameters
    ----------
    model : BayesNet or MarkovNet
    max_iter : int
    tol : float
        Stop at a residual below this.
    clusters : iterable of lists of names
        Disjoint sets of variables that keep their dependence, each solved by an exact plan.
        Every other variable stands alone.
    memory_limit : float, optional
        In bytes.

    Examples
    --------
    >>> from factorlab import zoo
    >>> engine = MeanField(zoo.sprinkler(), clusters=[["Sprinkler", "Rain"]])
    >>> bool(engine.infer({"WetGrass": "yes"}).log_evidence < np.log(0.6471))
    True
    """

    tabulates = True

    def __init__(
        self,
        model: Model | Snapshot,
        max_iter: int = 1000,
        tol: float = 1e-7,
        *,
        clusters: Iterable[Names] = (),
        memory_limit: float | None = None,
    ) -> None:
        self.clusters = groups_of(clusters, "clusters")
        super().__init__(model, memory_limit, max_iter, tol, clusters=self.clusters)
        look_up(as_names(self.clusters), self.snapshot.number)

    @cached_property
    def layout(self) -> "Parts":
        """The graph that the kernel walks."""
        return Parts(self)

    def believe(self, cases: Cases, batched: bool) -> Any:
        """Ascend, and warn if that does not converge or is trapped."""
        beliefs = super().believe(cases, batched)
        self.warn_of_traps(beliefs.diagnostics["trapped"], "clusters=")
        return beliefs

    def solve(self, given: Given) -> "Product":
        """Ascend."""
        return Product(self, given)


class Cluster(NamedTuple):
    """A cluster as a model of its own, with a varying table for each of its parts."""

    engine: JunctionTree
    variables: list[int]
    parts: Array
    cells: Array  # of the parts
    slots: Array  # of their edges


class Parts:
    """The graph in which a factor's variables of one cluster count as one variable, a part.

    The model's variables are the first parts. Without clusters this is the model's own graph.
    """

    def __init__(self, engine: MeanField) -> None:
        graph, model = engine.graph, engine.snapshot
        self.home = np.full(len(graph.sizes), -1)
        for index, names in enumerate(engine.clusters):
            self.home[list(look_up(names, model.number))] = index
        self.wiring, self.clusters = graph.wiring, list[Cluster]()
        self.gather: Array | slice = slice(None)
        self.scopes: list[Scope] = []  # of the parts after the variables
        if engine.clusters:
            self._regroup(engine)
        g = self.wiring
        self.alone, self.work = np.flatnonzero(self.home < 0), messages.workspace(g)
        self.sources = cells_of(g.starts, g.ends)  # the cell that each slot repeats

    def split(self, variables: Iterable[int]) -> dict[int, list[int]]:
        """Group variables by their cluster's number, or a negative one for those alone."""
        groups: dict[int, list[int]] = {}
        for v in variables:
            groups.setdefault(self.home[v] if self.home[v] >= 0 else -1 - v, []).append(v)
        return groups

    def _regroup(self, engine: MeanField) -> None:
        graph, g, home = engine.graph, self.wiring, self.home
        for family in graph.families:  # auxiliary variables go with the child, which ends them
            held = np.unique([v for f in family for v in g.scope(f)])
            home[held[held >= graph.shown]] = home[held[held < graph.shown].max()]
        number: dict[Scope, int] = {(v,): v for v in range(len(home))}
        ends, arities, gather = [], [], [np.empty(0, np.int64)]
        for f in range(len(g.tables)):
            scope = g.scope(f)
            split = self.split(sorted(scope))
            ends += [number.setdefault(tuple(part), len(number)) for part in split.values()]
            arities.append(len(split))
            cells = (g.tables[f] + np.arange(graph.cells[f])).reshape(graph.sizes[scope])
            gather.append(
                cells.transpose([scope.index(v) for p in split.values() for v in p]).ravel()
            )
        scopes, variables = list(number), engine.snapshot.variables
        self.gather, self.scopes = np.concatenate(gather), scopes[len(home) :]
        sizes = np.array([engine.snapshot.problem.cells(scope) for scope in scopes], np.int64)
        firsts = bounds(np.array(arities, np.int64))
        self.wiring = g = wire(sizes, np.array(ends, np.int64), firsts, bounds(graph.cells)[:-1])
        homes = home[[scope[0] for scope in scopes]]
        for index in range(len(engine.clusters)):
            members, parts = np.flatnonzero(home == index).tolist(), np.flatnonzero(homes == index)
            varying = [tuple([variables[v] for v in scopes[part]]) for part in parts]
            model = Snapshot([variables[v] for v in members], [], None, varying, len(parts), True)
            exact = JunctionTree(model, engine.limits.memory_limit)
            cells, slots = cells_of(g.starts, parts), cells_of(g.slots, g.edges(parts))
            self.clusters.append(Cluster(exact, members, parts, cells, slots))


class Product(Solution):
    """The result of the ascent for some cases. Each row stops on its own."""

    def __init__(self, engine: MeanField, given: Given) -> None:
        self.engine, graph, parts = engine, engine.graph, engine.layout
        g, rows, width = parts.wiring, len(given.fields), graph.starts[-1]
        fields = np.pad(given.fields, [(0, 0), (0, g.starts[-1] - width)])
        logs = np.ascontiguousarray(given.tables.logs[:, parts.gather])
        zeros = graph.with_cells(given.tables.logs == -np.inf)
        self._ruled = np.unique(graph.ends[zeros.repeat(np.diff(graph.firsts))])
        q, possible = self._start(given)
        outward, self._scores, energy = q.take(parts.sources, 1), np.zeros(q.shape), np.zeros(rows)
        run = messages.settling.choose(
            engine.executor, CELL_TIME * rows * (graph.cells.sum() + width)
        )
        state, work = (outward, q, self._scores, energy), np.empty_like(parts.work)
        iterations = np.zeros(rows)
        residuals = np.zeros(rows)
        sums = np.zeros((len(parts.clusters), rows))
        active = np.flatnonzero(possible)
        for _ in range(engine.max_iter):
            if not len(active):
                break
            before = q[active]
            for total, cluster in zip(sums, parts.clusters, strict=True):
                run(g, cluster.parts, active, fields, logs, False, state, work)
                total[active], cells = cluster.engine.solve_marginals(self._cases(cluster, active))
                q[active[:, None], cluster.cells] = cells[len(cells) - len(cluster.cells) :].T
                sources = parts.sources[cluster.slots]
                outward[active[:, None], cluster.slots] = q[active[:, None], sources]
            run(g, parts.alone, active, fields, logs, False, state, work)
            iterations[active] += 1
            residuals[active] = np.abs(q[active] - before).max(1, initial=0)
            active = active[residuals[active] >= engine.tol]
        factors = len(g.starts) - 1 + np.arange(len(g.tables))
        run(g, factors, np.flatnonzero(possible), fields, logs, False, state, work)
        # A cluster's entropy is its log total less its expected score; alone, a score is log q.
        with np.errstate(divide="ignore", invalid="ignore"):
            scores, alone = self._scores.copy(), cells_of(g.starts, parts.alone)
            scores[:, alone] = np.log(q[:, alone])
            rest = np.where(q > 0, q * (fields - scores), 0.0).sum(1)
        self.totals = np.where(possible, given.offsets + energy + sums.sum(0) + rest, -np.inf)
        self.beliefs = q[:, :width]
        self.diagnostics = engine.report(iterations, residuals)
        self.diagnostics |= {"lower_bound": self.totals, "trapped": self._trapped(given)}

    def _trapped(self, given: Given) -> Array:
        """Name for each row a variable that zeros keep from a probable state, if there is one."""
        names = [""] * len(self.totals)
        if len(self._ruled):
            search = BeliefPropagation.beside(self.engine)
            beliefs = search.sweep(given).beliefs
            for row in np.flatnonzero(self.totals > -np.inf).tolist():
                names[row] = search.trapped(given.row(row), beliefs[row], self.beliefs[row] > 0)
        return np.array(names, str)

    def _start(self, given: Given) -> tuple[Array, Array]:
        """Return beliefs (rows, cells) whose bound is finite, and which rows have such.

        Variables start uniform over their possible states. Those of a table with zeros start at
        one possible assignment, since any weight on a zero would make the bound -inf.
        """
        engine, graph = self.engine, self.engine.graph
        q = (given.fields > -np.inf).astype(float)
        counts = np.add.reduceat(q, graph.starts[:-1], 1)
        possible = counts.all(1) & (given.offsets > -np.inf)
        q /= np.maximum(counts, 1).repeat(graph.sizes, 1)
        if len(ruled := self._ruled):
            search, found = BeliefPropagation.beside(engine), dict[bytes, Array | None]()
            for row in np.flatnonzero(possible).tolist():
                case = given.row(row)
                key = case.fields.tobytes() + (b"" if graph.fixed else case.tables.logs.tobytes())
                if (states := found[key] if key in found else search.possible(case)) is None:
                    possible[row] = False
                else:
                    q[row, cells_of(graph.starts, ruled)] = 0.0
                    q[row, graph.starts[ruled] + states[ruled]] = 1.0
                found[key] = states
        each = np.split(q, graph.starts[1:-1], 1) if engine.layout.scopes else []
        joints = [_outer([each[v] for v in scope]) for scope in engine.layout.scopes]
        return np.hstack([q, *joints]), possible

    def _cases(self, cluster: Cluster, rows: Array) -> Cases:
        """Return a cluster's scores in some rows, as the tables of its model."""
        starts = bounds(np.diff(self.engine.layout.wiring.starts)[cluster.parts])
        scores = tables.Tables(
            self._scores[rows, cluster.cells[:, None]].copy(), starts, in_logs=True
        )
        hidden = np.full((len(cluster.variables), len(rows)), -1, STATE)
        return Cases(hidden, np.empty((0, len(rows))), frozenset(), likelihoods=scores)

    def joint(self, keep: Scope) -> Array:
        """Multiply each cluster's joint over its share of `keep`."""
        parts, graph, rows = self.engine.layout, self.engine.graph, np.arange(len(self.totals))
        split, joints = parts.split(keep), []
        for index, members in split.items():
            if len(members) == 1:
                joints.append(self.beliefs[:, slice(*graph.starts[members[0] : members[0] + 2])])
                continue
            cluster = parts.clusters[index]
            inner = tuple(map(cluster.variables.index, members))
            joints.append(cluster.engine.solve_joint(self._cases(cluster, rows), inner)[1].T)
        order = [v for members in split.values() for v in members]
        joint = _outer(joints).reshape(len(rows), *graph.sizes[order])
        return joint.transpose(0, *(1 + order.index(v) for v in keep)).reshape(len(rows), -1)


def _outer(vectors: list[Array]) -> Array:
    """Return the flat outer product of some arrays (rows, any) in each row."""
    product = vectors[0]
    for vector in vectors[1:]:
        cells = product.shape[1] * vector.shape[1]
        product = (product[:, :, None] * vector[:, None]).reshape(len(vector), cells)
    return product
