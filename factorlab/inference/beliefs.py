"""What an engine has worked out about some cases so far. More is computed when it is asked for."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.models.evidence import Cases

if TYPE_CHECKING:
    from factorlab.inference.engine import Engine


class Beliefs:
    """The numbers behind a posterior. Its factors have a batch axis of rows if `batched`.

    Nothing here refuses impossible evidence: such a row has a total of -inf, and NaN.
    """

    def __init__(self, engine: "Engine", cases: Cases, batched: bool) -> None:
        self.engine, self.cases, self.batched = engine, cases, batched
        self._totals: Array | None = None
        self._all: Array | None = None

    def totals(self) -> Array:
        """Return the log evidence, of shape (rows,)."""
        if self._totals is None:
            if self.engine.all_at_once:
                self._cells()
            else:
                self._totals = self.engine.solve_joint(self.cases, ())[0]
        assert self._totals is not None
        return self._totals

    def _cells(self) -> Array:
        """Return every marginal, (cells, rows)."""
        if self._all is None:
            totals, cells = self.engine.solve_marginals(self.cases)
            if self._totals is None:
                self._totals = totals
            self._all = cells
        return self._all

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each discrete variable that some row misses."""
        cells, observed = self._cells(), self.cases.observed
        parts = [part for v, part in self.engine.parts.items() if v not in observed]
        if self.batched:
            return {name: wrap(variables, cells[where].T) for name, variables, where in parts}
        return cut(cells[:, 0], parts)

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return a log total (rows,), and the posterior over the named variables."""
        engine = self.engine
        keep = look_up(as_names(names), engine.snapshot.number)
        if len(keep) == 1 and (engine.all_at_once or self._all is not None):
            cells, totals = self._cells()[engine.parts[keep[0]][2]], self.totals()
        else:
            totals, cells = engine.solve_joint(self.cases, keep)
        variables = tuple([engine.snapshot.variables[v] for v in keep])
        values = cells.T.reshape(len(totals), *[variable.size for variable in variables])
        return totals, wrap(variables, values if self.batched else values[0])

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array] | None:
        """Draw states (variables, n) and values (components, n), or None if there are none."""
        states = self.engine.solve_draws(self.cases, n, rng)
        return None if states is None else (states, np.empty((0, n)))

    def entropy(self) -> float:
        """Return the entropy of all hidden variables, for one possible case."""
        return self.engine.solve_entropy(self.cases)


@collector_paused
def cut(cells: Array, parts: Iterable[tuple[str, tuple[Variable], slice]]) -> dict[str, Factor]:
    """Cut a vector into named factors of one variable each: `wrap`, for many at once."""
    cells.flags.writeable = False
    factors, new = {}, Factor.__new__
    for name, variables, where in parts:
        factors[name] = factor = new(Factor)
        factor._variables, factor._values = variables, cells[where]
        factor._semiring, factor._logs = SumProduct, None
    return factors
