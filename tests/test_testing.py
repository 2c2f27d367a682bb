"""The public testing tools pass what is right, and catch what is wrong."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import factorlab as fl
from factorlab import semirings as sr
from factorlab import testing


@pytest.mark.parametrize(
    "semiring",
    [
        sr.SumProduct,
        sr.MaxProduct,
        sr.LogSumExp,
        sr.MaxPlus,
        sr.MinPlus,
        sr.Boolean,
        sr.Counting,
        sr.Expectation,
        sr.KBest(3),
    ],
    ids=str,
)
def test_built_in_semirings_keep_the_laws(semiring):
    cells = fl.Factor([fl.Variable("A", 4)], [0, 1, 2, 7]).to(semiring).values
    if semiring == sr.Expectation:
        cells = sr.expectation_cells([0, 1, 2, 7], [3, -1, 0.5, 2])
    testing.check_semiring(semiring, [*cells, *semiring.add(cells[1:], cells[:-1])])
    testing.check_semiring(semiring, st.sampled_from(list(cells)))


@pytest.mark.parametrize("elements", [[1.0, 2.0, 5.0], st.floats(1, 9)])
@pytest.mark.parametrize(
    ("add", "mul", "zero", "one", "law"),
    [
        (np.add, np.multiply, 1, 1, "identity of add"),
        (np.add, np.minimum, 0, np.inf, "distributes"),
        (np.subtract, np.multiply, 0, 1, "add is"),
    ],
)
def test_broken_laws_are_named(elements, add, mul, zero, one, law):
    with pytest.raises(AssertionError, match=law):
        testing.check_semiring(fl.Semiring("broken", add, mul, zero, one), elements)


@given(testing.networks(), st.data())
def test_an_engine_needs_only_infer(net, data):
    mine = SimpleNamespace(infer=lambda evidence: fl.infer(net, evidence))
    testing.assert_engines_agree(mine, fl.Enumeration(net), data.draw(testing.evidence(net)))


def test_a_wrong_engine_is_caught():
    net, evidence = fl.zoo.sprinkler(), {"Rain": "yes"}
    deaf = SimpleNamespace(infer=lambda _: fl.infer(net))
    with pytest.raises(AssertionError, match="log evidence"):
        testing.assert_engines_agree(deaf, fl.Enumeration(net), evidence)
    half = SimpleNamespace(log_evidence=math.log(0.5), marginals=fl.infer(net).marginals)
    with pytest.raises(AssertionError, match="marginal of 'Cloudy'"):
        testing.assert_engines_agree(
            SimpleNamespace(infer=lambda _: half), fl.Enumeration(net), evidence
        )


@pytest.mark.parametrize(
    "trait",
    [
        lambda net: any((f.values == 0).any() for f in net.factors()),
        lambda net: any(((f.values > 0) & (f.values < 1e-100)).any() for f in net.factors()),
        lambda net: any((f.values == 0.5).all() for f in net.factors()),
        lambda net: any(v.size == 1 for v in net.variables.values()),
        lambda net: len(net.variables) > 2 and min(d for _, d in net.graph.degree) == 0,
        lambda net: net.graph.size() > len(net.variables),
    ],
)
def test_networks_have_the_awkward_traits(trait):
    options = settings(phases=[Phase.generate], max_examples=500)
    assert trait(find(testing.networks(), trait, settings=options))


@given(st.data())
def test_evidence_is_drawn_for_continuous_variables_and_inputs(data):
    net = fl.zoo.incinerator()
    net.add("U", fl.Input(2))
    evidence, soft = data.draw(fl.testing.evidence(net)), data.draw(fl.testing.soft_evidence(net))
    fl.testing.assert_engines_agree(fl.JunctionTree(net), fl.Enumeration(net), evidence, soft)


@settings(max_examples=10)
@given(*[testing.factors(sr.Gaussian, max_variables=1)] * 2)
def test_gaussian_factors_are_drawn(f, g):
    names = (f * g).names
    assert (f * g).mean == pytest.approx((g * f).transpose(names).mean)
