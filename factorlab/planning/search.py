"""Find a contraction tree, searching in proportion to what running it will cost."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from factorlab import jit
from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.errors import ModelError, TooLarge, format_bytes
from factorlab.planning.order import UNIT, greedy_order
from factorlab.planning.plan import Plan, Problem
from factorlab.planning.reuse import reused
from factorlab.planning.tree import Tree, follow, grow, plant, rotate

Optimize: TypeAlias = str | Sequence[str] | Sequence[Sequence[int]] | Callable[..., Any]

# The budget is counted work in nominal nanoseconds, so plans are the same on every machine.
SEARCH_SHARE = 2.0  # of search, for each multiply-add of the best tree: a few runs' worth
MOST_SEARCH = 1.5e9
ORDER_WORK, ROTATION_WORK, NODE_WORK = 20.0, 100.0, 150.0
TRIAL_WORK = 5e4  # the Python around one trial
INTERPRETED_SLOWDOWN = 60.0
HEAT = 2.0
WIDEST_BITS = 80  # a clique beyond this is not worth finishing the order for


@reused
@collector_paused
def search(
    problem: Problem,
    optimize: Optimize = "auto",
    effort: float = 1.0,
    widest_bits: int = WIDEST_BITS,
) -> Plan:
    """Plan `problem`, without regard to memory.

    Parameters
    ----------
    problem : Problem
    optimize : str, list of str, list of tuples, or callable
        ``"auto"``; an elimination order, whose variables go before all others; or an
        `opt_einsum` optimiser, its name, or a path.
    effort : float
        Scales the budget of ``"auto"``. With 0 it makes one greedy pass.
    widest_bits : int
        Refuse a clique of more than two to this power cells.
    """
    if not problem.inputs:
        return Plan(problem, (), ())
    leaves = _Leaves(problem, widest_bits)
    if isinstance(optimize, str) and optimize == "auto":
        tree = _best_tree(leaves, effort)
    elif order := elimination_order(optimize):
        number = {name: v for v, name in enumerate(problem.names)}
        stage = np.where(leaves.stage < 0, -1, len(number))
        listed = [number[name] for name in dict.fromkeys(order) if name in number]
        stage[listed] = np.minimum(stage[listed], np.arange(len(listed)))
        tree = leaves.ordered(0, stage)[0] or _refuse()
    else:
        tree = leaves.plant(len(problem.sizes))
        follow(tree, _outside_steps(leaves, optimize))
    return _to_plan(problem, tree)


def elimination_order(optimize: Optimize) -> list[str]:
    """Return the names in `optimize` if it is an elimination order, and otherwise none."""
    if isinstance(optimize, str) or callable(optimize):
        return []
    if not isinstance(optimize, Sequence):
        raise ModelError(
            f"optimize must be a name, an order, a path or a function, not {optimize!r}"
        )
    names = [getattr(item, "name", item) for item in optimize]  # a Variable stands for its name
    return [name for name in names if isinstance(name, str)]


class _Leaves:
    """The tables of a problem in flat arrays, each without the variables that only it holds."""

    def __init__(self, problem: Problem, widest_bits: int) -> None:
        self.problem, self.most_bits = problem, widest_bits * UNIT
        self.sizes = np.array(problem.sizes, float)
        self.bits = np.rint(np.log2(self.sizes) * UNIT).astype(np.int64)
        members = np.fromiter(itertools.chain(*problem.inputs, problem.keep), np.int64)
        self.holders = np.bincount(members, minlength=len(self.sizes))
        self.holders[list(problem.axisless)] = 0
        self.stage = np.where(self.holders > 1, 0, -1)
        self.stage[list(problem.keep)] = -1

        m = len(problem.inputs)
        owner = np.repeat(np.arange(m), [len(scope) for scope in problem.inputs])
        members = members[: len(owner)]
        shared = self.holders[members] > 1
        self.lengths = np.bincount(owner[shared], minlength=m)
        self.scopes = np.zeros((m, self.lengths.max()), np.int64)
        self.scopes[np.arange(self.scopes.shape[1]) < self.lengths[:, None]] = members[shared]

    def plant(self, room: int) -> Tree:
        return plant(self.scopes, self.lengths, self.sizes, self.holders, room)

    def ordered(self, trial: int, stage: Array) -> tuple[Tree | None, float]:
        """Grow the tree of one greedy order, unless it is hopeless; also return the work."""
        ones = np.ones_like(self.bits)
        weights = (self.sizes.astype(np.int64), ones, self.bits // 64)[trial % 3]
        noise = np.ones(len(ones))
        if trial > 1:  # a multiplicative hash: the same draws on every version of NumPy
            mixed = (np.arange(len(ones)) + 1009 * trial) ** 2 % 1000003 * 40503 % 65521
            noise += (0.1, 0.5, 1.0, 2.0)[trial % 4] * mixed / 65521
        _charge(ORDER_WORK * (20 * len(ones) + int(self.lengths @ self.lengths)))
        position, widest, work = greedy_order(
            self.scopes, self.lengths, weights, self.bits, stage, noise, 0.01, self.most_bits
        )
        if widest < 0:
            return None, ORDER_WORK * work
        tree = self.plant(max(widest, len(self.problem.keep)) + 2)
        grow(tree, position)
        return tree, TRIAL_WORK + ORDER_WORK * work + NODE_WORK * len(tree.cells)


def _best_tree(leaves: _Leaves, effort: float) -> Tree:
    """Try greedy orders, anneal each a little, and anneal the best with what budget is left."""
    best, lowest, spent = None, math.inf, 0.0

    def budget(cost: float) -> float:
        return effort * min(MOST_SEARCH, SEARCH_SHARE * cost)

    def anneal(tree: Tree, cost: float, sweeps: int, heat: float) -> tuple[float, float]:
        _charge(sweeps * ROTATION_WORK * len(tree.cells) / 4)
        cost, tried = rotate(tree, sweeps, heat, 0.02 * cost / len(tree.cells))
        return cost, ROTATION_WORK * tried + 2.0 * sweeps * len(tree.cells)

    sweep_work, steps = 1.0, len(leaves.lengths) - 1  # few steps leave few trees to try
    for trial in itertools.count():
        tree, work = leaves.ordered(trial, leaves.stage)
        spent += work
        if tree is not None:
            cost, cooling = anneal(tree, rotate(tree, 0, 0.0, 0.0)[0], 6, 0.0)
            spent += cooling
            sweeps = min(
                100, 10 * steps, int(6 * (0.3 * budget(min(cost, lowest)) - work) / cooling)
            )
            if sweeps > 20 and cost < 4 * lowest:
                heated = tree.copy()
                heated_cost, work = anneal(heated, cost, sweeps, HEAT)
                spent += work
                if heated_cost < cost:
                    tree, cost = heated, heated_cost
            if cost < lowest:
                best, lowest, sweep_work = tree, cost, cooling / 6
        if spent >= 0.6 * budget(lowest) or trial == (5 if best is None else 2 * steps):
            break
    if best is None:
        return _refuse()
    if (sweeps := min(int((budget(lowest) - spent) / sweep_work), 20 * steps, 20_000)) > 20:
        heated = best.copy()
        if anneal(heated, lowest, sweeps, HEAT)[0] < lowest:
            return heated
    return best


def _charge(work: float) -> None:
    jit.worthwhile(work * INTERPRETED_SLOWDOWN * 1e-9)


def _refuse() -> Tree:
    raise TooLarge(
        f"every elimination order that was tried needs a table of over "
        f"{format_bytes(8 * 2.0**WIDEST_BITS)}. Observe more variables, or ask "
        "VariableElimination for fewer: it leaves out what a query does not need. For an "
        "approximate answer, try BeliefPropagation or Gibbs."
    )


def _outside_steps(leaves: _Leaves, optimize: Any) -> Array:
    """Ask an `opt_einsum` optimiser for a path, or take the path given, and number its nodes."""
    import opt_einsum

    problem, symbol = leaves.problem, opt_einsum.get_symbol
    m = len(problem.inputs)
    if isinstance(optimize, str):
        try:
            optimize = opt_einsum.paths.get_path_fn(optimize)
        except KeyError:
            raise ModelError(f"{optimize!r} is not the name of an opt_einsum optimiser") from None
    path = optimize
    if callable(optimize):
        scopes = [row[:n].tolist() for row, n in zip(leaves.scopes, leaves.lengths, strict=True)]
        inputs = [frozenset(map(symbol, scope)) for scope in scopes]
        output = frozenset(symbol(v) for v in problem.keep if v not in problem.axisless)
        sizes = {symbol(v): problem.sizes[v] for scope in scopes for v in scope}
        path = optimize(inputs, output, sizes, None) if m > 2 else [tuple(range(m))]

    waiting, steps = list(range(m)), []
    for places in path:
        if (
            not isinstance(places, Sequence)
            or not places
            or len(set(places) & set(range(len(waiting)))) != len(places)
        ):
            raise ModelError(f"the path's step {places} does not fit {len(waiting)} tables")
        node, *others = (waiting.pop(place) for place in sorted(places, reverse=True))
        for other in others:
            steps.append((node, other))
            node = m + len(steps) - 1
        waiting.append(node)
    if len(waiting) > 1:
        raise ModelError(f"the path leaves {len(waiting)} tables uncontracted")
    return np.array(steps, np.int64).reshape(-1, 2)


def _to_plan(problem: Problem, tree: Tree) -> Plan:
    """Order the steps depth first, and lay every table out in the order its variables go."""
    m = len(problem.inputs)
    children, cells = tree.children.tolist(), tree.cells.tolist()
    downwards, stack = [], [2 * m - 2]
    while stack:
        if (node := stack.pop()) >= m:
            downwards.append(node)
            a, b = children[node]
            stack += (a, b) if cells[a] >= cells[b] else (b, a)
    nodes = [*range(m), *reversed(downwards)]
    number = np.empty(len(nodes), np.int64)
    number[nodes] = np.arange(len(nodes))

    # A step mostly sums its operand's slowest axis, which leaves long contiguous inner loops.
    scopes, lengths = tree.scopes[nodes], tree.lengths[nodes]
    held = np.arange(scopes.shape[1]) < lengths[:, None]
    last_held = np.zeros(len(problem.sizes) + 1, np.int64)
    np.maximum.at(last_held, scopes[held], np.nonzero(held)[0])
    last_held[list(problem.keep)] = len(nodes) + np.arange(len(problem.keep))
    keys = np.where(held, last_held[scopes] * len(last_held) + scopes, np.iinfo(np.int64).max)
    keys.sort(axis=1)
    members = iter((keys[held] % len(last_held)).tolist())
    laid_out: list[Scope] = [tuple(itertools.islice(members, n)) for n in lengths.tolist()]
    steps = number[tree.children[nodes[m:]]].tolist()
    return Plan(problem, tuple(map(tuple, steps)), tuple(laid_out))
