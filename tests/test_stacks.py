"""Markov networks that hold many tables as one factor."""

import math

import numpy as np
import pytest
from pytest import approx

import factorlab as fl

NODES = [fl.Variable(f"X{i}", 2) for i in range(4)] + [fl.Variable("T", 3)]
AGREE = fl.Factor(NODES[:2], [[2, 1], [1, 2]])
FIELDS = fl.Factor(NODES[0], np.log([[1, 3], [1, 1]]), fl.semirings.LogSumExp, batched=True)


def test_exact_engines_see_every_table():
    net = fl.MarkovNet([], NODES, [(AGREE, [[0, 1], [1, 2], [2, 0]]), (FIELDS, [0, 3])])
    post = fl.infer(net)
    assert post.log_evidence == approx(math.log(56 * 2 * 3))
    assert post.marginal("X1")[1] == approx(17 / 28)
    assert net.markov_blanket("X0") == {"X1", "X2"}
    assert repr(net) == "<MarkovNet: 5 variables, 6 factors>"


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (AGREE, "pair"),
        ((AGREE, [[0, 1, 2]]), r"\(count, 2\)"),
        ((AGREE, [[0.0, 1.0]]), "integers"),
        ((AGREE, [[0, -1]]), "place -1"),
        ((AGREE, [[0, 5]]), "place 5"),
        ((AGREE, [[0, 1], [2, 2]]), "scope 1.*X2"),
        ((AGREE, [[0, 4]]), "scope 0.*'T'"),
        ((FIELDS, [0, 1, 2]), "each scope"),
        ((fl.Factor(NODES[0], [1, -1]), [0]), "negative"),
    ],
)
def test_a_bad_stack_is_refused(stack, message):
    with pytest.raises(fl.ModelError, match=message):
        fl.MarkovNet([], NODES, [stack])
