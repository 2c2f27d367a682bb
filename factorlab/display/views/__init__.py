"""What is shown of each kind of object. A view is a function that registers with `page_of`."""

import importlib
from typing import Any

from factorlab.display.page import Page
from factorlab.display.views.base import Focus, page_of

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
    "InfluenceDiagram": "decisions",
    "Strategy": "decisions",
}


def look(thing: Any, focus: Focus) -> Page:
    """Load an object's view, and return its page."""
    for kind in type(thing).__mro__:
        if kind.__name__ in _HOMES:
            importlib.import_module(f"{__name__}.{_HOMES[kind.__name__]}")
    return page_of(thing, focus)
