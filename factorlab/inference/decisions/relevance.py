"""What the graph alone says: which information can matter, and which decisions rely on which.

One run of Shachter's Bayes ball, from the utilities below a decision and given its family, finds
both. A parent that the ball misses cannot change the best action (Lauritzen and Nilsson, 2001),
and neither can the policy of a decision that does not pass it upwards (Koller and Milch, 2003).
"""

import itertools
import math

import numpy as np

from factorlab import jit
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.inference.case import Case
from factorlab.models.influence import InfluenceDiagram
from factorlab.planning.limits import Limits

# What is seen softly or in part is not known.
KNOWN, SEEN, BELOW, VISITED, UP, DOWN = 1, 2, 4, 8, 16, 32
ARC_TIME = 3e-6  # seconds that the interpreted kernel takes for an arc and a decision


class Relevance:
    """The decisions that the evidence leaves open, numbered in the diagram's order.

    Attributes
    ----------
    names : list of str
    families : list of tuple of Variable
        For each, the hidden parents that can matter, then itself. Those that its whole block
        knows come first.
    contexts : list of int
        How many combinations of states those first parents have.
    blocks : list of list of int
        Groups of decisions that rely on each other, each after all others that it relies on.
        Whatever earlier decisions do reaches a block only through what all of it knows, so each
        block, and each of its contexts, has an optimum of its own.
    cyclic : set of int
        The first decision of each block that one update cannot solve. Soluble diagrams have none.
    relies : (decisions, decisions) bool array
    affects : (decisions, utilities) bool array
    steers : (decisions,) bool array
        Whether it changes the probability of the evidence. Then everything matters to it, and it
        relies on all decisions, itself too.
    needed : list of int
        The chance variables that the utilities and the evidence depend on.
    """

    def __init__(self, diagram: InfluenceDiagram, case: Case) -> None:
        variables, observed = case.model.shown, case.cases.observed
        number = case.model.number
        taken = [number[name] for name in diagram.decisions]
        self.names = [name for name in diagram.decisions if name not in case.labels]
        decisions = np.array([number[name] for name in self.names], np.int64)

        parents = list(map(diagram.parents, (*number, *diagram.utilities)))
        for v in taken if observed else ():
            parents[v] = (
                () if v in observed else tuple(p for p in parents[v] if p not in case.labels)
            )
        tails = np.array([number[p] for names in parents for p in names], np.int64)
        starts = np.fromiter(itertools.accumulate(map(len, parents), initial=0), np.int64)
        given = np.zeros(len(parents), np.int64)
        for v in case.seen:
            given[v] = SEEN | KNOWN * (v in observed)

        pairs = len(decisions) * (3 * len(decisions) + len(diagram.utilities))
        Limits().require(pairs, f"relating {len(decisions):,} decisions", "Use fewer.")
        prune = _prune.choose("auto", ARC_TIME * len(tails) * len(decisions))
        live, needed, self.steers, self.relies, self.affects = prune(
            starts, tails, given, decisions, len(variables)
        )
        needed[taken] = False
        self.needed: list[int] = np.flatnonzero(needed[: len(variables)]).tolist()
        self.blocks = self._blocks()
        self.cyclic = {b[0] for b in self.blocks if len(b) > 1 or self.steers[b[0]]}

        kept, at = np.where(live, tails, -1).tolist(), starts.tolist()
        known = [[p for p in kept[at[v] : at[v + 1]] if p >= 0] for v in decisions.tolist()]
        self.contexts = [1] * len(known)
        for block in self.blocks:
            if len(block) > 1 and not self.steers[block].any():
                common = sorted(set.intersection(*(set(known[d]) for d in block)))
                for d in block:
                    known[d] = list(dict.fromkeys(common + known[d]))
                    self.contexts[d] = math.prod([variables[v].size for v in common])
        self.families: list[tuple[Variable, ...]] = [
            tuple([variables[v] for v in (*scope, number[name])])
            for scope, name in zip(known, self.names, strict=True)
        ]

    def _blocks(self) -> list[list[int]]:
        """Find the strong components of `relies`, from its transitive closure."""
        latest_first = range(len(self.names))[::-1]
        if not np.tril(self.relies).any():
            return [[d] for d in latest_first]
        reach = self.relies | np.eye(len(self.names), dtype=bool)
        while ((wider := np.linalg.matrix_power(reach.astype(np.float32), 2) > 0) != reach).any():
            reach = wider
        blocks: dict[bytes, list[int]] = {}
        for d in sorted(latest_first, key=reach.sum(1).tolist().__getitem__):
            blocks.setdefault(reach[d].tobytes(), []).append(d)
        return list(blocks.values())


@jit.Kernel
def _prune(
    starts: Array, tails: Array, given: Array, decisions: Array, variables: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Remove arcs into decisions until all that are left can matter.

    The arcs into node ``v`` are ``starts[v]`` up to ``starts[v + 1]``, and come from `tails`.
    Nodes are in topological order, with the utilities last.

    Returns
    -------
    live : (arcs,) bool array
    needed : (nodes,) bool array
    steers, relies, affects : as in `Relevance`
    """
    nodes, count = len(given), len(decisions)
    live = np.ones(len(tails), np.bool_)
    # The arcs out of each node, as linked lists.
    heads, following, first_out = tails.copy(), tails.copy(), np.full(nodes, -1, np.int64)
    for v in range(nodes):
        for arc in range(starts[v], starts[v + 1]):
            heads[arc], following[arc], first_out[tails[arc]] = v, first_out[tails[arc]], arc
    steering = np.zeros(nodes, np.bool_)
    _mark_ancestors(starts, tails, live, given, nodes, steering)

    steers, relies = np.zeros(count, np.bool_), np.ones((count, count), np.bool_)
    affects = np.ones((count, nodes - variables), np.bool_)
    marks, stack = given.copy(), np.empty(2 * len(tails) + nodes, np.int64)
    changed = True
    while changed:
        changed = False
        for d in range(count - 1, -1, -1):
            decision = decisions[d]
            steers[d] = steering[decision]
            if steers[d]:
                continue
            for v in range(nodes):
                marks[v] = given[v]
            marks[decision] |= KNOWN | SEEN | BELOW
            for arc in range(starts[decision], starts[decision + 1]):
                marks[tails[arc]] |= (KNOWN | SEEN) * live[arc]
            for arc in range(starts[decision + 1], len(tails)):
                marks[heads[arc]] |= marks[tails[arc]] & BELOW * live[arc]
            size = 0
            for v in range(variables, nodes):
                affects[d, v - variables] = marks[v] & BELOW > 0
                if marks[v] & BELOW:
                    stack[size], size = v, size + 1

            while size:  # an entry v comes from a child, and ~v from a parent
                size -= 1
                v, from_child = max(stack[size], ~stack[size]), stack[size] >= 0
                mark, marks[v] = marks[v], marks[v] | VISITED
                if not mark & UP and (mark & KNOWN == 0 if from_child else mark & SEEN > 0):
                    marks[v] |= UP
                    for arc in range(starts[v], starts[v + 1]):
                        stack[size], size = tails[arc], size + live[arc]
                if not mark & (DOWN | KNOWN):
                    marks[v], arc = marks[v] | DOWN, first_out[v]
                    while arc >= 0:
                        stack[size], size, arc = ~heads[arc], size + live[arc], following[arc]

            for other in range(count):
                relies[d, other] = marks[decisions[other]] & UP > 0
            for arc in range(starts[decision], starts[decision + 1]):
                if live[arc] and not marks[tails[arc]] & VISITED:
                    live[arc], changed = False, True

    needed = np.zeros(nodes, np.bool_)
    _mark_ancestors(starts, tails, live, given, variables, needed)
    return live, needed, steers, relies, affects


@jit.helper
def _mark_ancestors(
    starts: Array, tails: Array, live: Array, given: Array, first: int, out: Array
) -> None:
    """Mark the evidence, the nodes from `first` on, and their ancestors."""
    for v in range(len(given) - 1, -1, -1):
        if out[v] or given[v] or v >= first:
            out[v] = True
            for arc in range(starts[v], starts[v + 1]):
                out[tails[arc]] |= live[arc]
