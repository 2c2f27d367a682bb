"""How particles pass through one slice: which variables are drawn, and which stay Gaussian."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.primitives import at
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import EvidenceError
from factorlab.inference.approximate.weighting import log_weights
from factorlab.inference.sequences.slices import LATER, Template
from factorlab.inference.tracking import roots
from factorlab.inference.tracking.equations import (
    INTERPRETED_TIME,
    Equations,
    Layout,
    as_conditional,
)
from factorlab.inference.tracking.roots import (
    COUNT,
    FIRST,
    REACH,
    ROOT,
    Swarm,
    begin,
    gather,
    generate,
    isolate,
    make_swarm,
    member,
    retire,
    triangulate,
)
from factorlab.jit import Kernel
from factorlab.models.dbn import base, prev, previous
from factorlab.models.model import Node

Values = dict[str, Array]  # as CPDs take them, with one case a particle
# Going backwards, exact relations can amplify rounding without bound. So there a deviation within
# this share of the mean is none, and the filter's own Gaussian is drawn from instead.
FLOOR = 1e-11
_NO_ANCESTORS, _NO_CARRY = np.empty(0, np.int64), np.empty((0, 0, 0))


class Particles(NamedTuple):
    """One slice of each particle."""

    values: Values  # the variables that are drawn or observed
    carried: Array  # (particles, n + 2, n): the Gaussian over the others


class Segment(NamedTuple):
    """Nodes to draw or weigh by their CPDs; then linear ones; then variables to draw from those."""

    nodes: list[Node]
    equations: Equations
    drawn: list[Variable]
    rows: Array  # of those


class Proposal:
    """The schedules of a network's slices, for data that always has the `known` variables.

    Every hidden variable with a linear-Gaussian CPD stays a Gaussian within each particle. If some
    other CPD needs its value, it is drawn, but only after the evidence that can come first. The
    `opaque` leaves are never drawn.

    Attributes
    ----------
    layout : Layout
    marginalised : list of Variable
        Those that are never drawn.
    schedules : pair of lists of Segment
        For a first slice and a later one.
    linking, drawing : list of Segment
        Schedules that draw the previous slice's Gaussian: given the nodes that depend on that
        slice, and given nothing.
    """

    def __init__(self, template: Template, known: Collection[str], opaque: Collection[str]) -> None:
        self._executor, self._opaque, slices = template.executor, opaque, template.nodes
        linear = [
            {n.child.name: f for n in nodes if (f := as_conditional(n.child, n.factors))}
            for nodes in slices
        ]
        continuous = [v for v in template.slice.shown if not v.discrete]
        self._uncertain = [
            v for v in continuous if v.name not in known and any(v.name in x for x in linear)
        ]
        certain = [v for v in continuous if v not in self._uncertain]
        self.layout = Layout(self._uncertain, (), [*map(previous, certain), *certain])
        needed = {
            base(v.name)
            for nodes, factors in zip(slices, linear, strict=True)
            for node in nodes
            if node.child.name not in factors
            for v in (*node.parents, node.child)
        }
        self.marginalised = [v for v in self._uncertain if v.name not in needed]
        self.columns = max(sum(f.rows.shape[-2] for f in x.values()) for x in linear)
        self.schedules = [self._schedule(*pair) for pair in zip(slices, linear, strict=True)]

        links = [n for n in slices[LATER] if any(v.name != base(v.name) for v in n.parents)]
        earlier = [*map(previous, self._uncertain)]
        self.linking = [self._segment(links, linear[LATER], earlier)]
        self.drawing = [self._segment([], {}, earlier)]

    def _segment(
        self, nodes: Sequence[Node], linear: Mapping[str, GaussianFactor], drawn: list[Variable]
    ) -> Segment:
        factors = [linear[n.child.name] for n in nodes if n.child.name in linear]
        others = [n for n in nodes if n.child.name not in linear]
        return Segment(others, Equations(self.layout, factors), drawn, self.layout.rows_of(drawn))

    def _schedule(
        self, nodes: Sequence[Node], linear: Mapping[str, GaussianFactor]
    ) -> list[Segment]:
        """Put each node in the first segment that has what it needs."""
        hidden = {v.name for v in self._uncertain if v.name in linear}
        places: dict[str, int] = {}
        for child, parents, _, _ in nodes:
            waits = child.name not in linear
            places[child.name] = max(
                [0, *(places.get(v.name, 0) + (waits and v.name in hidden) for v in parents)]
            )
        segments = []
        for place in range(max(places.values(), default=0) + 1):
            own = [node for node in nodes if places[node.child.name] == place]
            drawn = [n.child for n in own if n.child.name in hidden]
            segments.append(
                self._segment(own, linear, [v for v in drawn if v not in self.marginalised])
            )
        return segments

    def step(
        self,
        schedule: Sequence[Segment],
        before: Particles,
        ancestors: Array,
        given: Values,
        swarm: Swarm,
        rng: "np.random.Generator",
        backwards: bool = False,
    ) -> Particles:
        """Take the `ancestors` through a slice, with the log weights that it adds in `swarm`.

        `given` has the variables that are observed in some component, with a row for each particle.
        The values of the result include those of the previous slice.
        """
        count, rows, n = len(ancestors), self.layout.rows, self.layout.n
        values = {prev(name): x.take(ancestors, 0) for name, x in before.values.items()} | given
        swarm.logs[:] = 0.0
        swarm.means[:] = np.nan
        for name in values.keys() & rows.keys():
            swarm.means[:, rows[name]] = values[name]
        carried = _NO_CARRY if backwards else np.empty((count, n + 2, n))
        for segment in schedule:
            for node in segment.nodes:
                self._evaluate(node, values, swarm, rng)
            self._advance(
                swarm, segment, values, rng, before.carried,
                ancestors if segment is schedule[0] else _NO_ANCESTORS,
                carried if segment is schedule[-1] else _NO_CARRY, FLOOR * backwards,
            )  # fmt: skip
            values |= {v.name: swarm.means[:, rows[v.name]].copy() for v in segment.drawn}
        return Particles(values, carried)

    def _advance(
        self,
        swarm: Swarm,
        segment: Segment,
        values: Values,
        rng: "np.random.Generator",
        before: Array = _NO_CARRY,
        ancestors: Array = _NO_ANCESTORS,
        after: Array = _NO_CARRY,
        floor: float = 0.0,
    ) -> None:
        count, n, equations = len(swarm.logs), self.layout.n, segment.equations
        if not n and not len(equations):
            return
        seconds = INTERPRETED_TIME * count * (len(equations) + n) * (n + 1)
        advance.choose(self._executor, seconds)(
            swarm, before, ancestors, *equations.arrays, equations.picks(values, count), floor,
            segment.rows, rng.standard_normal((count, len(segment.rows))),
            make_swarm(1, 0, n, swarm.variances.shape[1]), after,
        )  # fmt: skip

    def _evaluate(
        self, node: Node, values: Values, swarm: Swarm, rng: "np.random.Generator"
    ) -> None:
        """Draw a node by its CPD, or weigh by it."""
        (child, parents, cpd, _), count = node, len(swarm.logs)
        value, inputs = values.get(child.name), [values[v.name] for v in parents]
        if value is None and child.name in self._opaque:
            return
        if value is None:
            value = cpd.sample(child, inputs, count, rng)
            value = value if child.discrete else np.asarray(value, float).reshape(count, -1)
        elif not child.discrete and np.isnan(value[0]).any():
            value = self._complete(node, values, swarm, rng)
        elif not cpd.is_input:
            swarm.logs[:] += log_weights(node, value, inputs)
        values[child.name] = value
        if not child.discrete:
            swarm.means[:, self.layout.rows[child.name]] = value

    def _complete(
        self, node: Node, values: Values, swarm: Swarm, rng: "np.random.Generator"
    ) -> Array:
        """Weigh by the observed components of a vector, and draw the others."""
        child, parents, cpd, _ = node
        family = {v.name: values[v.name] for v in (*parents, child) if not v.discrete}
        factor = as_conditional(child, cpd.factors_given(child, parents, family))
        if factor is None:
            raise EvidenceError(f"{child.name!r} must be observed in all components or in none")
        layout = Layout((), [child], ())
        own, rows = layout.swarm(len(swarm.logs), child.dim or 0), layout.rows_of([child])
        own.means[:, rows] = values[child.name]
        self._advance(own, Segment([], Equations(layout, [factor]), [], rows), values, rng)
        swarm.logs[:] += own.logs
        return own.means[:, rows]


def _advance(
    swarm: Swarm,
    before: Array,
    ancestors: Array,
    code: Array,
    sources: Array,
    pool: Array,
    picks: Array,
    floor: float,
    rows: Array,
    noise: Array,
    piles: Swarm,
    after: Array,
) -> None:
    """Begin from any `ancestors`, run some equations, draw `rows`, and carry to `after`, if any."""
    pile, n = member(piles, 0), piles.reaches.shape[1]
    for k in range(len(swarm.logs)):
        g = member(swarm, k)
        if len(ancestors):
            begin(g, at(before, ancestors[k] * (n + 2) * n), n, 0)
        generate(g, code, at(sources, 0), at(pool, 0), at(picks, k * picks.shape[1]), floor)
        for i in range(len(rows)):
            variance = isolate(g, rows[i])
            if variance > 0:
                retire(g, rows[i], math.sqrt(variance) * noise[k, i], 0)
        if len(after):
            out = at(after, k * (n + 2) * n)
            for i in range(n):
                out[i], out[REACH * n + i] = g.mean[1 + n + i], g.reach[1 + n + i]
            gather(pile, g, 1 + n, n, g.counts[FIRST], g.counts[COUNT], 1.0)
            triangulate(pile, n, at(out, ROOT * n))


advance = Kernel(_advance, roots.uses, _nrt=False)
