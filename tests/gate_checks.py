"""Check every kind of query against brute force."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import factorlab as fl

CHANCES = st.sampled_from([0.3, 0.5, 0.8, 0.0, 1.0, 1e-18, 1e-120, 1 - 2**-53])


def close(found, expected):
    assert_allclose(np.ravel(found), expected, rtol=1e-9, atol=1e-305)


def same_log(found, expected):
    assert_allclose(found, expected, rtol=1e-12, atol=1e-10)


@st.composite
def questions(draw, net):
    """Two cases of evidence, soft evidence, and some names."""
    variables = list(net.variables.values())

    def some(most):
        return draw(st.permutations(variables))[: draw(st.integers(0, most))]

    cases = [{v.name: draw(st.sampled_from(v.states)) for v in some(4)} for _ in range(2)]
    weights = st.sampled_from([1.0, 0.2, 3.0, 0.0])
    soft = {v.name: [draw(weights) for _ in v.states] for v in some(1)}
    return cases, soft, [v.name for v in some(3) or variables[-1:]]


def check_engine(engine, tables, cases, soft, names):
    everything, truths = list(tables.variables), [tables.given(case, soft) for case in cases]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows have probability zero")
        batch = engine.infer_batch({n: [case.get(n) for case in cases] for n in everything}, soft)
    same_log(batch.log_evidence, [truth.log_evidence for truth in truths])
    for factor in (batch.marginal(*names), *batch.marginals().values()):
        for values, truth in zip(factor.values, truths, strict=True):
            close(values, truth.marginal(*factor.names) if truth.total else np.nan)

    evidence, truth = cases[0], truths[0]
    post, hidden = engine.infer(evidence, soft), [n for n in everything if n not in evidence]
    same_log(post.log_evidence, truth.log_evidence)
    if not truth.total:
        for ask in (
            post.marginals,
            lambda: post.marginal(*names),
            lambda: post.sample(1),
            lambda: engine.mpe(evidence, soft),
            lambda: engine.marginal_map(names, evidence, soft),
        ):
            with pytest.raises(fl.ImpossibleEvidence):
                ask()
        return
    assert list(post.marginals()) == hidden
    for factor in (post.marginal(*names), *post.marginals().values()):
        close(factor.values, truth.marginal(*factor.names))
    assert post.entropy() == pytest.approx(truth.entropy(*everything), abs=1e-9)

    ranked, partial = engine.top_k(3, evidence, soft), engine.marginal_map(names, evidence, soft)
    best = engine.mpe(evidence, soft)
    assert list(best.assignment) == hidden
    same_log([x.log_prob for x in (best, *ranked)], truth.ranked()[:1] + truth.ranked()[:3])
    for found in (best, *ranked, partial):
        same_log(found.log_prob, truth.log_weight(found.assignment))
    same_log(partial.log_prob, truth.log_evidence + math.log(max(truth.marginal(*names))))
    check_draws(post.sample(1000, seed=0), truth, names)


def check_draws(drawn, truth, names):
    assert list(drawn) == list(truth.domains)
    possible, n = truth.sums(list(drawn)), len(drawn)
    assert all(possible[row] for row in set(map(tuple, drawn.to_numpy().tolist())))
    picked = list(map(tuple, drawn[names].to_numpy().tolist()))
    for labels, p in zip(truth.sums(names), truth.marginal(*names), strict=True):
        assert abs(picked.count(labels) - n * p) <= 5 * math.sqrt(n * p * (1 - p)) + 3
