"""Plans, as their trees."""

import heapq
from collections.abc import Hashable

from factorlab.display.diagram import Diagram, Edge, Node
from factorlab.display.page import Page
from factorlab.display.svg import HEAT, PAPER
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.words import LONGEST, counted, joined, number
from factorlab.planning.plan import Plan

MOST_STEPS = 12


@page_of.register
def _plan(plan: Plan, focus: Focus) -> Page:
    problem, leaves = plan.problem, len(plan.problem.inputs)
    children = dict(enumerate(plan.steps, leaves))
    pairs = zip(plan.leaves, plan.scopes, strict=False)  # a table first loses what is only its own
    costs = [plan.slices * problem.cells(a) * (len(a) > len(b)) for a, b in pairs]
    totals, counts = costs.copy(), [0] * leaves
    for a, b in plan.steps:
        costs.append(plan.slices * problem.cells({*plan.scopes[a], *plan.scopes[b]}))
        totals.append(costs[-1] + totals[a] + totals[b])
        counts.append(1 + counts[a] + counts[b])

    steps, dearest = list(children) if focus.whole else _dearest(children, costs), max([1, *costs])
    edges: list[Edge] = [(child, step) for step in steps for child in children[step]]
    nodes: dict[Hashable, Node] = {}
    opened = set(steps)
    for key in sorted(
        {*steps, *(child for step in steps for child in children[step])} or range(leaves)
    ):
        scope = problem.hidden(problem.inputs[key]) if key < leaves else plan.scopes[key]
        names = [problem.names[v] for v in scope]
        label = ", ".join(names)
        label = label if len(label) <= LONGEST else counted(len(names), "variable")
        node = Node(label or "total", tip=joined(names, 20))
        if key in opened or (key < leaves and costs[key]):
            fill = _blend(PAPER, HEAT, 0.15 + 0.85 * (costs[key] / dearest))
            node = node._replace(fill=fill, note=f"cost {number(costs[key])}")
        elif key >= leaves:
            note = f"{counted(counts[key], 'step')}, cost {number(totals[key])}"
            node = node._replace(note=note, faint=True)
        nodes[key] = node

    notes = ["The given tables are joined in pairs, from the top. A cost counts multiply-adds."]
    if len(steps) < len(children):
        notes.append(f"Only {len(steps)} of {len(children):,} steps are shown, around the dearest.")
    if plan.sliced:
        names = [problem.names[v] for v in plan.sliced]
        notes.append(f"It runs in {counted(plan.slices, 'slice')}, over {joined(names)}.")
    if plan.checkpointed:
        notes.append("Tables are computed again on the way down, to save memory.")
    return Page(headline(plan), [Diagram(nodes, edges), " ".join(notes)])


def _dearest(children: dict[int, tuple[int, int]], costs: list[int]) -> list[int]:
    """Grow a piece of the tree from its dearest step, by the dearest neighbour each time."""
    parent = {child: step for step, pair in children.items() for child in pair}
    heap = [min((-costs[step], step) for step in children)] if children else []
    chosen: list[int] = []
    while heap and len(chosen) < MOST_STEPS:
        chosen.append(step := heapq.heappop(heap)[1])
        for other in (*children[step], parent.get(step, -1)):
            if other in children and other not in chosen:
                heapq.heappush(heap, (-costs[other], other))
    return chosen


def _blend(start: str, stop: str, share: float) -> str:
    pairs = zip(bytes.fromhex(start[1:]), bytes.fromhex(stop[1:]), strict=True)
    return "#" + bytes(round(a + share * (b - a)) for a, b in pairs).hex()
