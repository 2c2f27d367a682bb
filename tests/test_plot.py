"""The numbers in the plots, read back from Matplotlib's artists. Densities come from SciPy."""

import io

import matplotlib
import networkx as nx
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from scipy import stats

import factorlab as fl
from factorlab import jit, plot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def nothing_compiles_and_no_figure_stays(monkeypatch):
    monkeypatch.setattr(jit, "PATIENCE", np.inf)
    yield
    plt.close("all")


def mixture(means, covs):
    net = fl.BayesNet()
    net.add("D", fl.Tabular([0.3, 0.7]))
    net.add("X", fl.Gaussian(means, covs), ["D"])
    return net


def smoothed(dbn, steps=20):
    return fl.ForwardBackward(dbn).smooth(dbn.sample(steps, seed=0).filter(like="obs"))


def test_marginals_on_given_axes():
    post, ax = fl.infer(fl.zoo.sprinkler(), {"WetGrass": "yes"}), Figure().subplots()
    assert plot.marginals(post, ["Rain"], ax=ax) is ax
    assert not plt.get_fignums()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.2921, 0.7079], abs=1e-4)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Rain = no", "Rain = yes"]
    assert len(plot.marginals(post).patches) == 6
    assert len(plot.marginals(post.marginal("Rain", "Cloudy")).patches) == 4


def test_a_density_is_the_mixture_and_misses_no_narrow_component():
    xs, ys = plot.density(fl.infer(mixture([0, 4], [1, 0.25])), "X").lines[0].get_data()
    wanted = 0.3 * stats.norm.pdf(xs) + 0.7 * stats.norm.pdf(xs, 4, 0.5)
    np.testing.assert_allclose(ys, wanted, atol=1e-4)
    for variance in (1e-12, 0):
        xs, ys = plot.density(fl.infer(mixture([0, 9], [1, variance])), "X").lines[0].get_data()
        assert ys[xs > 8].sum() * (xs[1] - xs[0]) == pytest.approx(0.7)


def test_ellipses_hold_their_mass():
    means = np.array([[0, 9, 1], [4, 9, -2]])
    covs = np.array(
        [[[2, 0, 1.2], [0, 1, 0], [1.2, 0, 1]], [[1, 0, -0.5], [0, 1, 0], [-0.5, 0, 3]]]
    )
    net = mixture(means, covs)
    for source, name in ((net.cpds["X"], None), (fl.infer(net), "X")):
        ax = plot.ellipses(source, name, components=(2, 0), mass=0.9)
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("X[2]", "X[0]")
        for patch, mean, cov in zip(ax.patches, means, covs, strict=True):
            rim = patch.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - mean[[2, 0]]
            squares = np.sum(rim @ np.linalg.inv(cov[np.ix_([2, 0], [2, 0])]) * rim, 1)
            np.testing.assert_allclose(stats.chi2.cdf(squares, 2), 0.9)


def test_states_and_tracks_over_time():
    post = smoothed(fl.zoo.hmm(["b", "a"], 1))
    ax = plot.states(post, path=["a"] * 20)
    np.testing.assert_array_equal(ax.images[0].get_array().T, post.marginal("state").values)
    assert set(ax.lines[0].get_ydata()) == {1}

    post = smoothed(fl.zoo.lds(2))
    mean, cov = post.marginal("state").mean, post.marginal("state").cov
    band = plot.track(post, component=1, mass=0.8).collections[0].get_paths()[0].vertices
    for t in (0, 7, 19):
        ends = np.unique(band[band[:, 0] == t, 1])
        np.testing.assert_allclose(
            stats.norm.cdf(ends, mean[t, 1], cov[t, 1, 1] ** 0.5), [0.1, 0.9]
        )
    ax = plot.ellipses(post)
    np.testing.assert_array_equal([patch.center for patch in ax.patches], mean)


def test_a_learning_curve_ends_at_the_final_model():
    hmm = fl.zoo.hmm(2, 1)
    fit = fl.fit(hmm, hmm.sample(20, seed=0)[["obs"]], max_iter=3, tol=0)
    ax = plot.learning_curve({"_$a$": fit})
    assert list(ax.lines[0].get_ydata()) == [*fit.log_likelihoods, fit.log_likelihood]
    assert len(ax.get_legend().get_texts()) == 1


def test_graphs_are_compared_edge_by_edge():
    true = nx.DiGraph(["AB", "BC", "CD", "DE", "AE"])
    learned = nx.DiGraph(["AB", "CB", "CD", "DC", "EB", "AC", "AE"])
    legend = plot.compare_graphs(learned, true).get_legend()
    counts = ["correct: 2", "reversed: 1", "other marks: 1", "extra: 2", "missing: 1"]
    assert [text.get_text() for text in legend.get_texts()] == counts
    ax = plot.arc_probabilities(nx.to_pandas_adjacency(true), nx.DiGraph(["AE"]))
    assert ax.images[0].get_array()[0, 4] == 1
    assert ax.patches[0].center == (4, 0)


def test_names_and_labels_are_not_mathematics():
    name, labels = r"$\nope$", [r"\$1 <b>", "$5 to $10"]
    net = fl.BayesNet()
    net.add(name, fl.Tabular([0.5, 0.5]), states=labels)
    left, right = Figure().subplots(2)
    plot.marginals(fl.infer(net), ax=left)
    plot.compare_graphs(net, net, ax=right)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        left.figure.savefig(file := io.StringIO(), format="svg")
    for text in (name, rf"{name} = \$1 &lt;b&gt;", f"{name} = $5 to $10"):
        assert f">{text}</text>" in file.getvalue()


def test_the_wrong_source_is_refused_before_a_figure_opens():
    post, track = fl.infer(fl.zoo.incinerator()), smoothed(fl.zoo.lds(2))
    for call, message in [
        (lambda: plot.density(post), "name the variable"),
        (lambda: plot.density(post, "F"), "needs a continuous variable"),
        (lambda: plot.marginals(post, ["L"]), "needs one discrete variable"),
        (lambda: plot.marginals(fl.zoo.asia()), "not BayesNet"),
        (lambda: plot.states(post, "F"), "axis of steps"),
        (lambda: plot.ellipses(post, "L"), "no component 1"),
        (lambda: plot.track(track, truth=[1, 2]), r"needs the shape \(20,\)"),
        (lambda: plot.track(track, mass=95), "between 0 and 1"),
        (lambda: plot.learning_curve([1, 2]), "expected a Fit"),
        (lambda: plot.compare_graphs("AB", "BA"), "networkx graph"),
    ]:
        with pytest.raises(fl.Error, match=message):
            call()
    assert not plt.get_fignums()
