"""Solve influence diagrams, evaluate strategies, and price information."""

from factorlab.inference.decisions.evaluation import evaluate
from factorlab.inference.decisions.solving import solve, value_of_information
from factorlab.inference.decisions.strategy import Strategy

__all__ = ["Strategy", "evaluate", "solve", "value_of_information"]
