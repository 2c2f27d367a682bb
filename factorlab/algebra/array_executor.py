"""The executor that makes a few array calls a step: any semiring, any dtype, no compilation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.executor import Executor, Picks
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.tables import TINY, Operands, Results, Scaling, Tables
from factorlab.aliases import Array, Scope
from factorlab.planning.program import CONTRACT, INDICATE, ONE, PICK, TAKE

States = Array | Mapping[int, Array]  # for each variable, its state in each row

SMALL = 1 << 12  # cells of a temporary array that is never worth splitting


class Table(NamedTuple):
    """A slot's content. Each array has a first axis of rows, of length one if all are alike."""

    cells: Array
    shift: Array
    low: Array


class ArrayExecutor(Executor):
    """Interprets a program with NumPy, rescaling after every step."""

    def run(
        self, states: Array, given: Tables | None, picks: Picks
    ) -> tuple[Results, Array | None]:
        """Run the program; see `Executor.run`."""
        program, semiring = self.program, self.semiring
        scopes, sizes = program.scopes, program.plan.problem.sizes
        last_use, rows = program.layout.last_use.tolist(), states.shape[1]
        slots = self._unpack(self.constants, self.constant_starts, ONE)
        if given is not None:
            operands = given.operands(semiring, self.scaling)
            slots |= self._unpack(operands, given.starts, 1 + program.constants)
        one = slots[ONE]
        unsafe = np.zeros(rows, bool)
        uniforms = iter(picks.uniforms)

        for i, (operation, out, a, b) in enumerate(program.code):
            x, y, scope = slots[a], slots[b], scopes[out]
            if operation == CONTRACT:
                with np.errstate(under="ignore"):
                    if self.scaling is Scaling.POWERS:
                        unsafe |= x.low * y.low < TINY
                    cells = contract(semiring, x.cells, scopes[a], y.cells, scopes[b], scope, sizes)
                    slots[out] = self._rescale(cells, x.shift + y.shift, one.low)
            elif operation == TAKE:
                if self.scaling is Scaling.POWERS:
                    unsafe |= x.low < TINY
                slots[out] = x._replace(cells=take(x.cells, scopes[a], scope, states))
            elif operation == INDICATE:
                state = states[scope[0], :, None]
                cells = semiring.full((rows, sizes[scope[0]]), semiring.zero, one.cells.dtype)
                cells[(state < 0) | (state == np.arange(sizes[scope[0]]))] = one.cells
                slots[out] = one._replace(cells=cells)
            elif operation == PICK:
                operands_ = (x.cells[0, ...], scopes[a]), (y.cells[0, ...], scopes[b])
                self._pick(operands_, scope, picks, next(uniforms, None))
            for slot in {a, b}:
                if slot > program.inputs and last_use[slot] == i:
                    del slots[slot]

        outputs = [slots[slot] for slot in program.outputs]
        cells = np.empty((self.starts[-1], rows), np.result_type(*{t.cells.dtype for t in outputs}))
        shifts = np.empty((len(outputs), rows))
        for i, table in enumerate(outputs):
            cells[self.starts[i] : self.starts[i + 1]] = table.cells.reshape(len(table.cells), -1).T
            shifts[i] = table.shift
        return Results(cells, shifts, self.starts, self.scaling), unsafe if unsafe.any() else None

    def _unpack(self, operands: Operands, starts: Array, first: int) -> dict[int, Table]:
        sizes, tables = self.program.plan.problem.sizes, {}
        for i in range(len(starts) - 1):
            shape = [sizes[v] for v in self.program.scopes[first + i]]
            cells = operands.cells[starts[i] : starts[i + 1]].T.reshape(-1, *shape)
            tables[first + i] = Table(cells, operands.shifts[i], operands.lows[i])
        return tables

    def _rescale(self, cells: Array, shift: Array, low: Array) -> Table:
        if self.scaling is Scaling.NONE:
            return Table(cells, shift, low)
        axes = tuple(range(1, cells.ndim))
        if self.scaling is Scaling.LOGS:
            tops = cells.max(axes, keepdims=True)
            tops[tops == -np.inf] = 0.0
            cells -= tops
            return Table(cells, shift + tops.ravel(), low)
        magnitudes = np.abs(cells)
        powers = np.maximum(np.frexp(magnitudes.max(axes, keepdims=True))[1], -1000)
        scale = np.ldexp(1.0, -powers)
        cells *= scale
        lowest = magnitudes.min(axes, where=cells != 0, initial=np.inf) * scale.ravel()
        return Table(cells, shift + powers.ravel(), np.minimum(lowest, 1.0))

    def _pick(
        self,
        operands: Sequence[tuple[Array, Scope]],
        scope: Scope,
        picks: Picks,
        uniforms: Array | None,
    ) -> None:
        shape = [self.program.plan.problem.sizes[v] for v in scope]
        step = max(1, 16 * SMALL // math.prod(shape))
        for start in range(0, picks.states.shape[1], step):
            states = picks.states[:, start : start + step]
            options = candidates(self.semiring, operands, scope, states)
            if uniforms is None:
                good = options >= options.max(1, keepdims=True) - picks.tolerance
            else:
                if self.scaling is Scaling.LOGS:
                    with np.errstate(invalid="ignore", under="ignore"):
                        options = np.exp(options - options.max(1, keepdims=True))
                running = options.cumsum(1)
                good = running > running[:, -1:] * uniforms[start : start + step, None]
            states[list(scope)] = np.unravel_index(good.argmax(1), shape)


def candidates(
    semiring: Semiring, operands: Sequence[tuple[Array, Scope]], scope: Scope, states: States
) -> Array:
    """Multiply two (table, axes) operands over `scope`, with other variables at `states`.

    Returns an array of shape (columns of `states` or 1, cells of `scope`).
    """
    parts = []
    for table, axes in operands:
        free = tuple(v for v in axes if v in scope)
        parts.append(_arrange(take(table[None], axes, free, states), free, [(v,) for v in scope]))
    product: Array = semiring.mul(*parts)
    return product.reshape(len(product), -1)


def take(cells: Array, axes: Scope, scope: Scope, states: States) -> Array:
    """Keep the axes in `scope`, and fix the others at each row's states."""
    fixed = [i for i, v in enumerate(axes, 1) if v not in scope]
    if not fixed:
        return cells
    moved = np.moveaxis(cells, fixed, range(1, 1 + len(fixed)))
    taken: Array = moved[(np.arange(len(cells)), *(states[axes[i - 1]] for i in fixed))]
    return taken


def _arrange(cells: Array, axes: Scope, groups: Sequence[Sequence[int]]) -> Array:
    """Merge the axes into one for each group, which is of length one if `cells` lacks it."""
    place = {v: i for i, v in enumerate(axes, 1)}
    places = [[place[v] for v in group if v in place] for group in groups]
    shape = [math.prod([cells.shape[i] for i in group]) for group in places]
    return cells.transpose([0, *(i for group in places for i in group)]).reshape(-1, *shape)


def contract(
    semiring: Semiring,
    a: Array,
    in_a: Scope,
    b: Array,
    in_b: Scope,
    out: Scope,
    sizes: Sequence[int],
) -> Array:
    """Contract two tables with a first axis of rows."""
    label = {v: i for i, v in enumerate({*in_a, *in_b}, 1)}
    if (
        (semiring.add, semiring.mul) == (np.add, np.multiply)
        and a.dtype == b.dtype == float
        and a.size * b.size <= SMALL
        and label.keys() >= set(out)
    ):  # one call in place of a dozen
        x, y, z = ([0, *map(label.__getitem__, axes)] for axes in (in_a, in_b, out))
        return np.asarray(np.einsum(a, x, b, y, z))
    product = as_matrices(semiring, _matmul, a, in_a, b, in_b, out, sizes)
    shape = (len(product), *[sizes[v] for v in out])
    return product if product.shape == shape else np.broadcast_to(product, shape).copy()


def as_matrices(
    semiring: Any,
    matmul: Callable[[Any, Array, Array], Array],
    a: Array,
    in_a: Scope,
    b: Array,
    in_b: Scope,
    out: Scope,
    sizes: Sequence[int],
) -> Array:
    """Contract as a stack of matrix products. An axis that only `out` has gets the length one."""
    both = [v for v in out if v in in_a and v in in_b]
    left = [v for v in out if v in in_a and v not in in_b]
    right = [v for v in out if v in in_b and v not in in_a]
    inner = [v for v in in_a if v in in_b and v not in out]

    def stack(cells: Array, axes: Scope, *groups: list[int]) -> Array:
        own = [v for v in axes if v not in out and v not in inner]
        cells = _arrange(cells, axes, [both, *groups, own])
        return (semiring.sum(cells, 4) if own else cells)[..., 0]

    product = matmul(semiring, stack(a, in_a, left, inner), stack(b, in_b, inner, right))
    axes = (*both, *left, *right)
    product = product.reshape(len(product), *(sizes[v] for v in axes))
    return _arrange(product, axes, [(v,) for v in out])


def _matmul(semiring: Semiring, a: Array, b: Array) -> Array:
    """Multiply stacks of matrices, in pieces no larger than the operands or the result."""
    product: Array
    if a.shape[3] == 1:
        product = semiring.mul(a, b)
    elif semiring.add is np.add and semiring.mul is np.multiply:
        product = a @ b
    else:
        cells = max(len(a), len(b)) * a.shape[1] * a.shape[2] * b.shape[3]
        step = max(1, max(a.size // 2, b.size // 2, SMALL) // cells)
        for k in range(0, a.shape[3], step):
            terms = semiring.mul(a[..., k : k + step, None], b[:, :, None, k : k + step])
            total = (semiring.sum(terms, 3) if step > 1 else terms)[:, :, :, 0]
            product = semiring.add(product, total) if k else total
    return product
