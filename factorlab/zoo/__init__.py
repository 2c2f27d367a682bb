"""Ready-made models."""

from factorlab.zoo.textbook import asia, incinerator, sprinkler

__all__ = ["asia", "incinerator", "sprinkler"]
