"""Likelihood weighting: draw the hidden variables forwards, and weigh by the evidence."""

import contextlib
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.gaussian import PRECISION, TAIL, B
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.aliases import Array, Seed
from factorlab.errors import EvidenceError, ModelError, TooLarge
from factorlab.inference.approximate.base import Approximate
from factorlab.inference.approximate.samples import Samples, one_row
from factorlab.inference.approximate.trust import too_few
from factorlab.models.data import by_variable
from factorlab.models.evidence import Cases, check_count
from factorlab.models.model import Model, Node
from factorlab.models.snapshot import Snapshot


class LikelihoodWeighting(Approximate):
    """Estimate the posterior of a Bayesian network with any CPDs, from weighted samples.

    ``diagnostics`` has ``samples``, ``effective_sample_size``, ``log_evidence_error`` (a standard
    error) and ``standard_errors``, which maps each name in ``marginals()`` to an array: (states,)
    for the probabilities, or (dim,) for the mean. None of it can show a region that no sample
    reached. A warning says when too few samples count.

    Parameters
    ----------
    model : BayesNet
    samples : int
        For each case.
    seed : int or Generator, optional
        With an int, the same query always gets the same answer.
    memory_limit : float, optional
        In bytes.
    """

    def __init__(
        self,
        model: Model | Snapshot,
        samples: int = 10_000,
        seed: Seed = None,
        memory_limit: float | None = None,
    ) -> None:
        super().__init__(model, memory_limit, samples=samples, seed=seed)
        if self.snapshot.nodes is None:
            raise ModelError(
                "LikelihoodWeighting draws from CPDs, so it needs a BayesNet; use Gibbs"
            )
        check_count(samples, "samples", 1)
        self.samples, self.seed = int(samples), seed

    def believe(self, cases: Cases, batched: bool) -> "Weighted":
        """Draw and weigh the samples, and warn if very few of them count.

        Raises
        ------
        ModelError
            If an observed variable has zero variance, or if every sample of a case has weight
            zero and the case is not provably impossible.
        """
        beliefs = Weighted(self, cases, batched)
        few = beliefs.effective < too_few(self.samples)
        self.warn(
            few,
            f"drew {self.samples:,} samples that count as only "
            f"{beliefs.effective[few].min(initial=np.inf):.1f}, so its answers cannot be "
            "trusted; raise samples=, or use Gibbs",
        )
        return beliefs

    def rules_out(self, case: Cases) -> bool:
        """Say whether propagating the zeros of the model proves one case impossible."""
        from factorlab.inference.approximate.propagation import BeliefPropagation

        with contextlib.suppress(ModelError, TooLarge):
            engine = BeliefPropagation(self.snapshot, 20, memory_limit=self.limits.memory_limit)
            return bool(engine.iterate(case, batched=False).totals()[0] == -np.inf)
        return False


class Weighted(Samples):
    """The samples of likelihood weighting.

    Attributes
    ----------
    effective : (rows,) array
        The effective sample size.
    """

    def __init__(self, engine: LikelihoodWeighting, cases: Cases, batched: bool) -> None:
        super().__init__(engine, cases, batched, engine.samples)
        model, n, rng = engine.snapshot, engine.samples, np.random.default_rng(engine.seed)
        given, logs = by_variable(model, cases.states, cases.values), np.zeros(self.count)
        for v, node in enumerate(model.nodes or ()):
            if v in cases.observed or v in cases.partly:
                self._weigh(node, given[v].repeat(n, 0), logs, rng)
            else:
                self.forward(node, rng)
        logs = logs.reshape(-1, n)
        if cases.likelihoods is not None:
            cells = np.split(cases.likelihoods.logs().T, cases.likelihoods.starts[1:], 1)
            for v, each in zip(cases.weighted, cells, strict=False):
                logs += np.take_along_axis(each, self.drawn[model.shown[v].name].reshape(-1, n), 1)
        tops = logs.max(1)
        for row in np.flatnonzero(tops == -np.inf).tolist():
            if not engine.rules_out(one_row(cases, row, model)):
                raise ModelError(
                    f"all {n:,} samples{f' of case {row}' * batched} have weight zero, so the "
                    "evidence is impossible or too rare for them; raise samples=, or use Gibbs"
                )
        with np.errstate(invalid="ignore"):
            weights = np.exp(logs - tops[:, None])
        sums = weights.sum(1)
        self.weights = weights / sums[:, None]
        self.effective: Array = 1 / np.einsum("ri,ri->r", self.weights, self.weights)
        self._totals = np.where(tops > -np.inf, tops + np.log(sums / n), tops)

    def _weigh(self, node: Node, values: Array, logs: Array, rng: "np.random.Generator") -> None:
        """Add the evidence on one node to `logs`, and draw what is missing of its `values`."""
        child, parents = node.child, self.parents(node)
        gaps = values[:, None] < 0 if child.discrete else np.isnan(values)
        seen: Any = slice(None)
        hidden: Any = gaps[:0, 0]
        if gaps.any():
            seen, hidden = ~gaps.any(1), gaps.all(1)
        if not child.discrete:
            self._gaussians(node, parents)
        if len(hidden) and (partly := ~(seen | hidden)).any():
            some = [x[partly] for x in parents]
            densities, values[partly] = self._complete(node, some, values[partly], rng)
            logs[partly] += densities
        logs[seen] += log_weights(node, values[seen], [x[seen] for x in parents])
        if count := int(hidden.sum()):
            if not self.can_draw(node):
                return
            drawn = node.cpd.sample(child, [x[hidden] for x in parents], count, rng)
            values[hidden] = np.reshape(drawn, (count, *values.shape[1:]))
        self.keep(child, values)

    def _gaussians(self, node: Node, parents: list[Array]) -> list[GaussianFactor]:
        """Return a continuous node's Gaussian factors, and refuse a point mass among them."""
        child, factors = node.child, node.factors
        if factors is None:
            given = {
                v.name: x for v, x in zip(node.parents, parents, strict=True) if not v.discrete
            }
            given[child.name] = np.full((len(parents[0]) if given else 1, child.dim or 0), np.nan)
            factors = node.cpd.factors_given(child, node.parents, given)
        gaussians = [factor for factor in factors if isinstance(factor, GaussianFactor)]
        if any(factor.has_exact_rows for factor in gaussians):
            raise ModelError(
                f"{child.name!r} is observed and has zero variance in some direction, so it has "
                "no density to weigh samples by; give it noise, or use Gibbs or an exact engine"
            )
        return gaussians

    def _complete(
        self, node: Node, parents: list[Array], values: Array, rng: "np.random.Generator"
    ) -> tuple[Array, Array]:
        """Return the log density of the components that `values` has, and draw the others."""
        if len(factors := self._gaussians(node, parents)) != 1:
            raise EvidenceError(f"{node.child.name!r} must be observed in all components or none")
        factor, (n, d), gaps = factors[0], values.shape, np.isnan(values)
        known = dict(
            zip((*node.parents, node.child), (*parents, np.nan_to_num(values)), strict=True)
        )
        cases = [np.arange(n) % size for size in factor.batch_shape]
        at: Any = (*cases, *(known[v] for v in factor.discrete))
        rows: Array = np.broadcast_to(factor.rows[at], (n, *factor.rows.shape[-2:]))
        x, roots = np.hstack([known[v] for v in factor.continuous]), np.sqrt(rows[..., PRECISION:])
        sides = rows[..., B, None] - rows[..., :B] @ x[..., None]
        free = np.concatenate([rows[..., -TAIL - d : B] * gaps[:, None], sides], 2) * roots
        # A standard normal stands in for each observed component, so all samples have one shape.
        triangle: Any = np.linalg.qr(
            np.hstack([free, np.eye(d + 1) * np.pad(~gaps, [(0, 0), (0, 1)])[:, None]]), "r"
        )
        noisy = triangle[:, :d, d:] + rng.normal(size=(n, d, 1))
        drawn = np.linalg.solve(triangle[:, :d, :d], noisy)[..., 0]
        logs = np.log(roots, out=np.zeros(roots.shape), where=roots > 0).sum((1, 2))
        logs -= np.log(np.abs(np.diagonal(triangle, 0, 1, 2)[:, :d])).sum(1)
        logs -= (triangle[:, d, d] ** 2 + LOG_2PI * ((roots > 0).sum((1, 2)) - gaps.sum(1))) / 2
        return logs + factor.log_weights[at], np.where(gaps, drawn, values)

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """As the engine describes them. The standard errors come from the delta method."""
        (rows, n), squares, errors = self.weights.shape, self.weights**2, {}
        for v in self.hidden():
            x = self.column(v.name)
            if v.discrete:
                p, inside = self.tally(v), self.tally(v, squares) / self.effective[:, None]
                variances = inside * (1 - p) ** 2 + (inside.sum(1, keepdims=True) - inside) * p**2
            else:
                mean = self.joint([v.name])[1].mean.reshape(rows, 1, x.shape[2])
                variances = (squares[:, None] @ (x - mean) ** 2)[:, 0]
            errors[v.name] = np.sqrt(variances)
        return {
            "samples": n,
            "effective_sample_size": self.effective,
            "log_evidence_error": np.sqrt(np.maximum(1 / self.effective - 1 / n, 0.0)),
            "standard_errors": errors,
        }


def log_weights(node: Node, value: Array, parents: list[Array]) -> Array:
    """Return a node's `log_prob` (cases,), and refuse a wrong shape, NaN and +inf."""
    with np.errstate(divide="ignore"):
        logs = np.asarray(node.cpd.log_prob(value, parents), float)
    if logs.shape not in ((len(value),), (len(value), 1)) or not (logs < np.inf).all():
        raise ModelError(
            f"log_prob of {type(node.cpd).__name__}, for {node.child.name!r}, must return one "
            "number for each case, and neither NaN nor +inf"
        )
    return logs.ravel()
