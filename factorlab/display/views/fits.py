"""Fits, as their curves."""

import numpy as np

from factorlab.display.charts import Chart, Panel
from factorlab.display.page import Page, Part
from factorlab.display.table import of_facts
from factorlab.display.views.base import Focus, page_of
from factorlab.display.words import counted
from factorlab.learning.result import Fit

MOST_NOTES = 6


@page_of.register
def _fit(fit: Fit, focus: Focus) -> Page:
    state = "converged" if fit.converged else "not converged"
    facts = of_facts(
        log_likelihood=fit.log_likelihood,
        BIC=fit.bic,
        parameters=fit.n_parameters,
        cases=fit.n_cases,
    )
    curve = Panel("log likelihood", np.append(fit.log_likelihoods, fit.log_likelihood))
    parts: list[Part | str] = [Chart("update", [curve], 130)] * (fit.iterations > 1 or focus.whole)
    parts += [facts, *fit.notes[:MOST_NOTES]]
    if len(fit.notes) > MOST_NOTES:
        parts.append(f"There are {len(fit.notes):,} in .notes.")
    return Page(f"Fit: {state} after {counted(fit.iterations, 'update')}", parts)
