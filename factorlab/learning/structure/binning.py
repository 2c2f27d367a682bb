"""Cut a continuous column into intervals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from factorlab.aliases import Array
from factorlab.errors import EvidenceError, ModelError
from factorlab.learning.structure.dataset import gaps, read
from factorlab.models.evidence import check_count

PIECES = 256  # of about equal counts, between which cuts may fall


def discretize(
    column: Any,
    criterion: str = "bic",
    *,
    target: Any = None,
    max_bins: int = 20,
    edges: Sequence[float] | None = None,
) -> "pd.Series[Any]":
    """Cut numbers into the intervals that an information criterion prefers.

    The likelihood is that of a histogram or, with a `target`, of the target given the interval.
    Each cut counts as a parameter, besides those of the probabilities. The best cuts among 255
    quantiles are found exactly.

    Parameters
    ----------
    column : Series or array of numbers
    criterion : {"bic", "aic"}
    target : column of labels, optional
    max_bins : int
    edges : increasing list of numbers, optional
        Cut here instead, as for new data.

    Returns
    -------
    Series
        Ordered categories such as ``"(0.5, 2]"``, from -inf to inf. Missing cells stay missing.
        ``attrs["edges"]`` holds the cuts.
    """
    if criterion not in ("bic", "aic"):
        raise ModelError(f"criterion must be 'bic' or 'aic', not {criterion!r}")
    check_count(max_bins, "max_bins", 1)
    data = {"column": column} if target is None else {"column": column, "target": target}
    cells, *labels = read(data, continuous=["column"]).values()
    if cells.shape[1] > 1 or (labels and labels[0].ndim > 1):
        raise EvidenceError("discretize takes one column of numbers, and a target of labels")
    values = cells[:, 0]
    if edges is None:
        # A case that lacks either says nothing about the one given the other.
        seen = ~np.any([gaps(x) for x in (cells, *labels)], 0)
        edges = _best_cuts(values[seen], labels[0][seen] if labels else None, criterion, max_bins)
    cuts = np.array(edges, ndmin=1)
    cuts = cuts.astype(float) if cuts.dtype.kind in "iuf" else np.array([np.nan])
    if cuts.ndim > 1 or not (np.diff([-np.inf, *cuts, np.inf]) > 0).all():
        raise ModelError(f"edges must be finite and increasing numbers, not {edges!r}")
    ends = [repr(x).removesuffix(".0") for x in [-math.inf, *cuts.tolist(), math.inf]]
    names = pd.Index([f"({low}, {high}]" for low, high in itertools.pairwise(ends)])
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
    index = column.index if isinstance(column, pd.Series) else None
    categories = pd.Categorical.from_codes(codes, names, ordered=True)
    result = pd.Series(categories, index, name=getattr(column, "name", None))
    result.attrs["edges"] = cuts.tolist()
    return result


def _best_cuts(values: Array, labels: Array | None, criterion: str, most: int) -> list[float]:
    distinct, repeats = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return []
    # The least piece has several cases, as two that happen to lie close are no peak of a density.
    pieces = PIECES if labels is not None else min(PIECES, max(2, math.isqrt(len(values))))
    last = np.searchsorted(repeats.cumsum(), np.arange(1, pieces) * len(values) / pieces)
    last = (
        np.arange(len(distinct) - 1)
        if len(distinct) <= pieces
        else np.unique(last.clip(0, len(distinct) - 2))
    )
    cuts = [
        _between(low, high)
        for low, high in zip(distinct[last].tolist(), distinct[last + 1].tolist(), strict=True)
    ]
    classes = (
        np.zeros(len(values), int) if labels is None else np.unique(labels, return_inverse=True)[1]
    )
    counts = np.zeros((len(cuts) + 2, classes.max() + 1))
    np.add.at(counts, (np.searchsorted(cuts, values) + 1, classes), 1)
    running = counts.cumsum(0)
    start, stop = np.triu_indices(len(running), 1)
    cases = running.sum(1)[stop] - running.sum(1)[start]
    gains = np.full((len(running), len(running)), -np.inf)  # of the bin from one bound to another
    if labels is None:
        margins = np.diff(distinct)[[0, -1]] / 2
        bounds = np.array(
            [
                distinct[0] - margins[0],
                *(distinct[last] / 2 + distinct[last + 1] / 2),
                distinct[-1] + margins[1],
            ]
        )
        widths = np.maximum(bounds[stop] - bounds[start], np.diff(distinct).min())
        gains[start, stop], parameters = cases * (np.log(cases) - np.log(widths)), 2
    else:
        each = (total[stop] - total[start] for total in running.T)
        gains[start, stop], parameters = sum(xlogy(n, n / cases) for n in each), running.shape[1]
    gains -= parameters * (math.log(len(values)) / 2 if criterion == "bic" else 1)

    totals = [gains[0]]  # [k][j]: the best way to reach bound j with k cuts
    for _ in range(min(most - 1, len(cuts))):
        totals.append((totals[-1][:, None] + gains).max(0))
    chosen, bound = [], len(running) - 1
    for total in reversed(totals[: np.argmax([total[-1] for total in totals])]):
        bound = int((total + gains[:, bound]).argmax())
        chosen.append(cuts[bound - 1])
    return chosen[::-1]


def _between(low: float, high: float) -> float:
    """Return a number of few digits from `low` up to, but not at, `high`."""
    rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((x for x in rounded if low <= x < high), low)
