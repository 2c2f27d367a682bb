"""Ready-made models."""

from factorlab.zoo.textbook import asia, sprinkler

__all__ = ["asia", "sprinkler"]
