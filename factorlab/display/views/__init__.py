"""What is shown of each kind of object. A view is a function that registers with `page_of`."""

import importlib
from typing import Any

from factorlab.display.page import Page
from factorlab.display.views.base import Focus, page_of
from factorlab.errors import ModelError

# Where each class has its view. They load on first use, so that printing a table is quick.
_HOMES = {
    "Factor": "factors",
    "CPD": "cpds",
    "Model": "models",
    "DBN": "models",
    "CRF": "fields",
    "Plan": "plans",
    "Posterior": "posteriors",
    "BatchPosterior": "listings",
    "Explanation": "listings",
    "Sensitivity": "listings",
    "SequencePosterior": "sequences",
    "SequenceBatch": "sequences",
    "StepPosterior": "sequences",
    "Fit": "fits",
    "GraphPosterior": "structures",
    "InfluenceDiagram": "decisions",
    "Strategy": "decisions",
}
_MODELS = {"Model", "DBN", "InfluenceDiagram", "Strategy"}
_RESULTS = {"Posterior", "BatchPosterior", "SequencePosterior", "StepPosterior", "Explanation"}
_WITH_NAMES = _MODELS | _RESULTS


def look(thing: Any, focus: Focus) -> Page:
    """Load an object's view, and return its page."""
    kinds = {kind.__name__ for kind in type(thing).__mro__}
    if focus.names and not kinds & _WITH_NAMES:
        raise ModelError(f"a {type(thing).__name__} is shown whole, so view takes no names")
    if focus.observed and not kinds & _MODELS:
        raise ModelError(f"observed= is for models, not for a {type(thing).__name__}")
    for kind in kinds & _HOMES.keys():
        importlib.import_module(f"{__name__}.{_HOMES[kind]}")
    return page_of(thing, focus)
