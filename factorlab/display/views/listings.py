"""Results that are lists: batches of cases, explanations and sensitivities."""

from typing import Any

import numpy as np

from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.display.page import Page
from factorlab.display.table import GAP, MOST_COLUMNS, Table, ends, tabulate
from factorlab.display.views import effort
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.words import counted, joined, number, plain
from factorlab.inference.results import BatchPosterior, Explanation
from factorlab.inference.sensitivity import Sensitivity


@page_of.register
def _batch(batch: BatchPosterior, focus: Focus) -> Page:
    title = headline(batch) + ", approximate" * (not batch.exact)
    beliefs = effort.on_numpy(batch._beliefs)
    if not (focus.patient or effort.marginals_are_cheap(beliefs)):
        return Page(title, [effort.NOT_YET])
    marginals = {name: beliefs.joint([name])[1] for name in focus.names} or beliefs.marginals()
    head, columns = ["log evidence"], [beliefs.totals()]
    for name, factor in marginals.items():
        if len(head) > MOST_COLUMNS:
            break
        (variable,) = factor.variables
        labels = [f"{plain(name, 16)}={state}" for state in variable.states[:MOST_COLUMNS]]
        head += labels or [f"mean {column}" for column in variable.columns[:MOST_COLUMNS]]
        columns += list((factor.values if labels else factor.mean).T[:MOST_COLUMNS])
    notes = impossible_rows(beliefs.totals(), "row")
    notes += ["Some columns are left out; .to_pandas() has all."] * (len(head) > MOST_COLUMNS)
    index: Any = batch._index
    table = tabulate([("row", index)], head[:MOST_COLUMNS], lambda at: [c[at] for c in columns])
    return Page(title, [table, *notes])


def impossible_rows(totals: Array, noun: str) -> list[str]:
    """Count the cases of probability zero, if there are any."""
    count = int((totals == -np.inf).sum())
    return [f"Impossible: {counted(count, noun)} of probability zero."] if count else []


@page_of.register
def _explanation(best: Explanation, focus: Focus) -> Page:
    names = list(focus.names or best.assignment)
    values = look_up(names, best.assignment)
    facts = [
        counted(len(best.assignment), "variable"),
        f"log probability {number(best.log_prob, 6)}",
    ]
    facts += ["not known to be the best"] * (not getattr(best, "exact", True))
    table = tabulate([("", names)], [""], lambda at: [_words(values[at[0]])])
    return Page(f"Explanation: {', '.join(facts)}", [table])


def _words(value: Any) -> str:
    """Write a label, a vector, or the ends of a path of either."""
    if not isinstance(value, np.ndarray) or not value.ndim:
        return plain(value)
    write: Any = number if value.dtype == float else plain
    places = ends(len(value), 16 if value.ndim == 1 else 4)
    return " ".join(GAP if i is None else write(value[i]) for i in places)


@page_of.register
def _sensitivity(found: Sensitivity, focus: Focus) -> Page:
    top = found.top()
    rows = [
        [name, state, joined([f"{parent}={label}" for parent, label in given.items()], 4), *rest]
        for name, state, given, *rest in top.itertuples(index=False)
    ]
    return Page(headline(found), [Table([c.replace("_", " ") for c in top.columns], rows, 2)])
