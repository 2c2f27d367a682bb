"""A batch whose rows stay on the workers of a Dask cluster."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.foreign import any_foreign
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import STATE, Array
from factorlab.errors import ModelError
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.engine import Engine
from factorlab.inference.sequences.rows import assemble
from factorlab.models.data import encode_data
from factorlab.models.evidence import Cases, Soft, add_soft
from factorlab.parallel import Partitions, capacity, is_dask


class _Part:
    """One partition's cases, and what has been worked out about them on this worker."""

    def __init__(self, engine: Engine, cases: Cases, index: Any) -> None:
        self.engine, self.cases, self.index = engine, cases, index
        self._beliefs: Beliefs | None = None

    def beliefs(self, soft: Any) -> Beliefs:
        if self._beliefs is None:
            cases = self.cases._replace(weighted=soft[0], likelihoods=soft[1])
            self._beliefs = self.engine.believe(cases, batched=True)
        return self._beliefs

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self.engine, self.cases, self.index)

    def __sizeof__(self) -> int:  # for Dask, which moves and spills by it
        cells = int(self.engine.snapshot.starts[-1]) * len(self.index)
        return self.cases.states.nbytes + self.cases.values.nbytes + 8 * cells


class ClusterBeliefs(Beliefs):
    """`Beliefs` about partitions. Data that is here is first cut into one for each thread."""

    def __init__(self, engine: Engine, data: Any, soft: Soft | None, client: Any) -> None:
        model = engine.snapshot
        if model.foreign or any_foreign(soft):
            raise ModelError("client= needs NumPy tables and soft evidence")
        if not engine.exact:
            raise ModelError(
                f"client= needs an exact engine, as the answers of {type(engine).__name__} would "
                "depend on the partitions"
            )
        if is_dask(data):
            self._parts = Partitions(
                client, data, lambda x, _: _Part(engine, *encode_data(model, x))
            )
        else:
            cases, index = encode_data(model, data)
            cuts = np.linspace(0, len(index), capacity(client)[0] + 1).astype(int).tolist()
            pieces = [
                (
                    Cases.of(cases.states[:, a:b].copy(), cases.values[:, a:b].copy(), model),
                    index[a:b],
                )
                for a, b in itertools.pairwise(cuts)
            ]
            self._parts = Partitions(client, pieces, lambda x, _: _Part(engine, *x))
        first, *rest = self._parts.map(lambda part, _: part.index, range(len(self._parts)))
        self.index, bounds = first.append(rest), np.cumsum([0, *map(len, (first, *rest))]).tolist()
        self._spans = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        rows = len(self.index)
        blank = Cases(np.empty((0, rows), STATE), np.empty((0, rows)), frozenset())
        super().__init__(engine, add_soft(model, blank, soft), batched=True)

    def _ask(self, question: Callable[[Beliefs], Any]) -> list[Any]:
        weighted, tables = self.cases.weighted, self.cases.likelihoods
        softs = [(weighted, tables and tables.rows(span)) for span in self._spans]
        return self._parts.map(lambda part, soft: question(part.beliefs(soft)), softs)

    def totals(self) -> Array:
        """Return the log evidence, of shape (rows,)."""
        if self._totals is None:
            self._totals = np.concatenate(self._ask(lambda beliefs: beliefs.totals()))
        return self._totals

    @cached_property
    def _missed(self) -> list[str]:
        missed = set().union(*self._ask(lambda beliefs: list(beliefs.marginals())))
        return [name for name in self.engine.snapshot.number if name in missed]

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each variable that some row misses."""
        return dict(zip(self._missed, self._joints([[n] for n in self._missed]), strict=True))

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return the log evidence, and the posterior over the named variables."""
        return self.totals(), self._joints([as_names(names)])[0]

    def _joints(self, queries: list[list[str]]) -> list[Factor]:
        model, factors = self.engine.snapshot, []
        scopes = [tuple(model.variables[v] for v in look_up(q, model.number)) for q in queries]
        answers = self._ask(lambda beliefs: [_numbers(beliefs.joint(q)[1]) for q in queries])
        for variables, parts in zip(scopes, zip(*answers, strict=True), strict=True):
            values, *moments = map(np.concatenate, zip(*parts, strict=True))
            factor = wrap(tuple(v for v in variables if v.discrete), values)
            if moments:
                factor = Mixture(variables, factor, moments[0], moments[1], self._components)
            factors.append(factor)
        return factors

    def _components(self, variables: tuple[Variable, ...]) -> Any:
        """Bring the partitions' mixtures here, with their data."""
        pieces = zip(
            self._spans, self._ask(lambda beliefs: beliefs.joint(variables)[1]), strict=True
        )
        whole: Any = assemble(variables, list(pieces), len(self.index))
        return whole.components()


def _numbers(factor: Factor) -> list[Array]:
    return [factor.values, *([factor.mean, factor.cov] if isinstance(factor, Mixture) else [])]
