"""Likelihood weighting: draw the hidden variables forwards, and weigh by the evidence."""

import math
import warnings
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import look_up
from factorlab.aliases import STATE, Array, Seed
from factorlab.cpds.base import CPD
from factorlab.cpds.regression import by_states
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.engine import Engine
from factorlab.inference.results import Posterior
from factorlab.models.data import by_variable
from factorlab.models.evidence import Cases, Evidence, Soft, check_count, encode_evidence
from factorlab.models.model import Model, Node
from factorlab.planning.limits import require_axes

TOO_FEW = 10  # effective samples; with fewer, even the standard errors mean little


class LikelihoodWeighting(Engine):
    """Approximate marginals of a Bayesian network with any CPDs, one case at a time.

    Parameters
    ----------
    model : BayesNet
    samples : int
    seed : int or Generator, optional
        With an int, the same query always gets the same answer.
    memory_limit : float, optional
        In bytes.
    """

    exact = False

    def __init__(
        self,
        model: Model,
        samples: int = 10_000,
        seed: Seed = None,
        memory_limit: float | None = None,
    ) -> None:
        super().__init__(model, memory_limit)
        if self.snapshot.nodes is None:
            raise ModelError("LikelihoodWeighting draws from CPDs, so it needs a BayesNet")
        check_count(samples, "samples", 1)
        self.samples, self.seed = int(samples), seed

    def infer(
        self, evidence: Evidence | None = None, soft: Soft | None = None
    ) -> "WeightedPosterior":
        """Draw and weigh the samples for one case, and warn if very few of them count.

        Raises
        ------
        EvidenceError
            For an unknown variable or label, or a vector that is partly observed.
        ModelError
            If an observed variable has zero variance, or every sample has weight zero.
        """
        beliefs = WeightedBeliefs(self, encode_evidence(self.snapshot, evidence, soft))
        if beliefs.effective < TOO_FEW:
            warnings.warn(
                f"the {self.samples:,} samples count as only {beliefs.effective:.1f}, so neither "
                "the answers nor their standard errors can be trusted; raise samples=",
                RuntimeWarning,
                stacklevel=2,
            )
        return WeightedPosterior(beliefs)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `ModelError`: this query needs an exact engine."""
        raise ModelError(
            "LikelihoodWeighting gives marginals and samples, from infer on one case at a time; "
            "batches, explanations and the entropy of all variables need an exact engine"
        )

    infer_batch = log_evidence = top_k = marginal_map = _refuse
    solve_marginals = solve_joint = solve_entropy = _refuse
    solve_draws = solve_best = solve_marginal_map = _refuse


class WeightedBeliefs(Beliefs):
    """Weighted samples of one case.

    Attributes
    ----------
    drawn : dict of name to (samples,) or (samples, dim) array
        It lacks a hidden continuous leaf whose CPD cannot be drawn from.
    weights : (samples,) array
        They sum to one.
    effective : float
        The effective sample size.
    """

    def __init__(self, engine: LikelihoodWeighting, cases: Cases) -> None:
        super().__init__(engine, cases, batched=False)
        model, n, rng = engine.snapshot, engine.samples, np.random.default_rng(engine.seed)
        if partly := [model.shown[v].name for v in sorted(cases.partly)]:
            raise EvidenceError(
                f"LikelihoodWeighting needs all components of {listing(partly)} observed, or none"
            )
        width = len(model.shown) + model.components + 8
        engine.limits.require(8 * n * width, f"{n:,} samples", "Lower samples=.")
        nodes, given = model.nodes or (), by_variable(model, cases.states, cases.values)
        inner = {parent.name for node in nodes for parent in node.parents}
        self.drawn, logs = dict[str, Array](), np.zeros(n)
        for v, node in enumerate(nodes):
            child, parents = node.child, [self.drawn[parent.name] for parent in node.parents]
            if v in cases.observed:
                self.drawn[child.name] = given[v].repeat(n, 0)
                self._require_density(node)
                logs += _log_weights(node, self.drawn[child.name], parents)
            elif child.discrete:
                self.drawn[child.name] = node.cpd.sample(child, parents, n, rng)
            elif child.name in inner or type(node.cpd).sample is not CPD.sample:
                values = node.cpd.sample(child, parents, n, rng)
                self.drawn[child.name] = np.asarray(values, float).reshape(n, -1)
        if cases.likelihoods is not None:
            cells = cases.likelihoods.logs()[:, 0]
            for v, start in zip(cases.weighted, cases.likelihoods.starts, strict=False):
                logs += cells[start + self.drawn[model.shown[v].name]]
        if (top := logs.max()) == -np.inf:
            raise ModelError(
                f"all {n:,} samples have weight zero, so the evidence is impossible or too rare "
                "for them; raise samples=, or use an exact engine"
            )
        weights = np.exp(logs - top)
        self.weights: Array = weights / weights.sum()
        self.effective = float(weights.sum() ** 2 / (weights @ weights))
        self._totals = np.array([top + math.log(weights.mean())])

    def _require_density(self, node: Node) -> None:
        """Refuse an observation that can be a point mass, which no density can be weighed with."""
        child, parents, cpd, factors = node
        if child.discrete:
            return
        if factors is None:
            given = {v.name: self.drawn[v.name] for v in parents if not v.discrete}
            varies = any(self.engine.snapshot.number[x] not in self.cases.observed for x in given)
            given[child.name] = np.full_like(self.drawn[child.name], np.nan)
            given = {name: values if varies else values[:1] for name, values in given.items()}
            factors = cpd.factors_given(child, parents, given)
        if any(isinstance(factor, GaussianFactor) and factor.has_exact_rows for factor in factors):
            raise ModelError(
                f"{child.name!r} is observed and has zero variance in some direction, so it has "
                "no density to weigh samples by; give it noise, or use an exact engine"
            )

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each hidden variable that was drawn."""
        number, observed = self.engine.snapshot.number, self.cases.observed
        return {name: self.joint([name])[1] for name in self.drawn if number[name] not in observed}

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return the log evidence (1,), and the weighted frequencies and moments."""
        model = self.engine.snapshot
        variables = tuple([model.shown[v] for v in look_up(as_names(names), model.number)])
        discrete = tuple([v for v in variables if v.discrete])
        sizes, d = [v.size for v in discrete], sum(v.dim or 0 for v in variables)
        count, what = math.prod(sizes), f"a table over {len(discrete)} variables"
        self.engine.limits.require(
            8 * min(count, 10**290) * (1 + d + d * d), what, "Ask for fewer."
        )
        require_axes(len(discrete))
        index = tuple([self._column(v.name) for v in discrete])
        cells = np.ravel_multi_index(index, sizes) if index else np.zeros(len(self.weights), int)
        shares = np.bincount(cells, self.weights, count).reshape(sizes)
        table = wrap(discrete, shares / shares.sum())
        if not d:
            return self.totals(), table
        x = np.hstack([self._column(v.name) for v in variables if not v.discrete])
        mean, cov = (np.tile(m, (*sizes, *[1] * m.ndim)) for m in _moments(x, self.weights))
        for at, rows in by_states(index, sizes) if index else ():
            if shares[at] > 0:
                mean[at], cov[at] = _moments(x[rows], self.weights[rows] / shares[at])
        return self.totals(), Mixture(variables, table, mean, cov, _no_components)

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array]:
        """Pick among the samples by weight, with replacement."""
        model, picks = self.engine.snapshot, rng.choice(len(self.weights), n, p=self.weights)
        states, values = np.zeros((len(model.shown), n), STATE), np.empty((model.components, n))
        for name, v in model.number.items():
            if name in model.offsets:
                values[model.offsets[name]] = self._column(name)[picks].T
            else:
                states[v] = self._column(name)[picks]
        return states, values

    def standard_error(self, name: str) -> Array:
        """Return that of each state's probability or component's mean, by the delta method."""
        marginal, values, squares = self.joint([name])[1], self.drawn[name], self.weights**2
        if isinstance(marginal, Mixture):
            return np.asarray(np.sqrt(squares @ (values - marginal.mean) ** 2))
        p, inside = marginal.values, np.bincount(values, squares, len(marginal.values))
        return np.asarray(np.sqrt(inside * (1 - p) ** 2 + (inside.sum() - inside) * p**2))

    def _column(self, name: str) -> Array:
        if name not in self.drawn:
            raise ModelError(f"{name!r} cannot be drawn: its CPD has no sample method")
        return self.drawn[name]


class WeightedPosterior(Posterior):
    """An estimate from weighted samples. `sample` picks among them, so its rows may repeat."""

    _beliefs: WeightedBeliefs

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """How far to trust the estimates. None of it can show a region that no sample reached.

        The keys are ``samples``, ``effective_sample_size``, ``log_evidence_error`` (a standard
        error) and ``standard_errors``, which maps each name in `marginals` to an array: (states,)
        for the probabilities, or (dim,) for the mean.
        """
        beliefs, n = self._beliefs, len(self._beliefs.weights)
        return {
            "samples": n,
            "effective_sample_size": beliefs.effective,
            "log_evidence_error": math.sqrt(max(1 / beliefs.effective - 1 / n, 0.0)),
            "standard_errors": {name: beliefs.standard_error(name) for name in self.marginals()},
        }


def _log_weights(node: Node, value: Array, parents: list[Array]) -> Array:
    with np.errstate(divide="ignore"):
        logs = np.asarray(node.cpd.log_prob(value, parents), float)
    if logs.shape not in ((len(value),), (len(value), 1)) or not (logs < np.inf).all():
        raise ModelError(
            f"log_prob of {type(node.cpd).__name__}, for {node.child.name!r}, must return one "
            "number for each case, and neither NaN nor +inf"
        )
    return logs.ravel()


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and the covariance, by way of the heaviest sample to keep all digits."""
    centre = x[weights.argmax()]
    shift = weights @ (x - centre)
    scaled = (x - centre - shift) * np.sqrt(weights)[:, None]
    return centre + shift, scaled.T @ scaled


def _no_components(_: Any) -> NoReturn:
    raise ModelError(
        "moments from samples have no Gaussian components; use .mean, .cov or .collapse(), "
        "or ask the posterior for the marginal that you need"
    )
