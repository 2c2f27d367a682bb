"""Arcs within and between the slices of a dynamic Bayesian network."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

import networkx as nx
import numpy as np
import pandas as pd

from factorlab.algebra.variable import look_up
from factorlab.errors import EvidenceError, ModelError
from factorlab.learning.encoding import is_table
from factorlab.learning.structure.ancestral import fci
from factorlab.learning.structure.constraint import pc
from factorlab.learning.structure.dataset import (
    Reading,
    frame_options,
    read,
    read_interventions,
    to_frame,
)
from factorlab.learning.structure.graphs import Graph, as_dag
from factorlab.learning.structure.local import hill_climb
from factorlab.learning.structure.rules import check_search
from factorlab.models.blank import blank
from factorlab.models.data import decode
from factorlab.models.dbn import DBN, base, prev, previous


def transition_graph(
    sequences: Any,
    search: Callable[..., Graph] = hill_climb,
    *,
    within: bool = True,
    **options: Any,
) -> Graph:
    """Learn each variable's parents in its own slice and in the one before.

    The cases are the pairs of steps that follow each other within a sequence.

    Parameters
    ----------
    sequences : data with time first, or a list of such
    search : function
        A search by score, such as `hill_climb`, `ges` or `exact_search`.
    within : bool
        Whether to allow arcs within a slice.
    **options
        For `search`. Arcs may come from ``prev(name)``. `interventions` is shaped like `sequences`.

    Returns
    -------
    networkx.DiGraph
        Of the variables and of ``prev(name)`` for each. Those have no parents, and no score.
    """
    check_search(search)
    if search in (pc, fci):
        raise ModelError("transition_graph needs a search by score, such as structure.ges")
    data, lengths = _join(sequences)
    columns = read(data, None, options.pop("states", None), options.pop("continuous", False))
    names = [variable.name for variable in columns]
    later = np.setdiff1d(np.arange(len(data)), np.cumsum([0, *lengths]))
    if not len(later):
        raise EvidenceError("no sequence has two steps")
    forced = {}
    if (interventions := options.pop("interventions", None)) is not None:
        forced = read_interventions(_join(interventions)[0], data, len(data))
    # A variable that was always forced adds nothing to any score.
    forced = {name: cells[later] for name, cells in forced.items()}
    forced |= dict.fromkeys(map(prev, names), np.ones(len(later), bool))
    pairs = {variable: cells[later] for variable, cells in columns.items()}
    pairs |= {previous(variable): cells[later - 1] for variable, cells in columns.items()}
    every, banned = [variable.name for variable in pairs], options.pop("forbidden", None) or ()
    forbidden = [*getattr(banned, "edges", banned), *((a, prev(b)) for a in every for b in names)]
    forbidden += [] if within else [(a, b) for a in names for b in names]
    options |= frame_options(pairs)
    return search(to_frame(pairs), interventions=forced, forbidden=forbidden, **options)


def to_dbn(graph: Any, sequences: Any, **reading: Unpack[Reading]) -> DBN:
    """Make the network of a `transition_graph`, with its parameters left for `fit`.

    The CPDs are as from `BayesNet.from_graph`. In the first slice, a variable has only the
    parents in its own.
    """
    dag, dbn = as_dag(graph), DBN()
    order = [name for name in nx.topological_sort(dag) if name == base(name)]
    variables = {v.name: v for v in read(_join(sequences)[0], order, **reading)}
    variables |= {prev(name): previous(variable) for name, variable in variables.items()}
    for name in order:
        child, parents = variables[name], list(look_up(list(dag.pred[name]), variables))
        same = [parent for parent in parents if parent.name in order]
        initial = blank(child, same) if same != parents else None
        dbn.add(name, blank(child, parents), parents, child.states or None, initial=initial)
    return dbn


def _join(sequences: Any) -> tuple[pd.DataFrame, list[int]]:
    """Put sequences end to end, and return their lengths."""
    single = is_table(sequences) or not isinstance(sequences, Iterable)
    frames = [
        data if isinstance(data, pd.DataFrame) else _frame(data)
        for data in ([sequences] if single else sequences)
    ]
    if not frames:
        raise EvidenceError("there are no sequences")
    return pd.concat(frames, ignore_index=True), list(map(len, frames))


def _frame(data: Any) -> pd.DataFrame:
    columns = read(data)
    return decode(columns, columns.values())
