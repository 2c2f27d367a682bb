"""Learn a network's graph from data: scores, searches, posteriors and tests of independence."""

from factorlab.learning.structure import *  # noqa: F403
from factorlab.learning.structure import __all__  # noqa: F401
