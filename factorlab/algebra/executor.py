"""What the two executors have in common."""

import abc
from typing import NamedTuple

import numpy as np

from factorlab.algebra.semiring import Semiring
from factorlab.algebra.tables import Results, Scaling, Tables
from factorlab.aliases import STATE, Array
from factorlab.planning.program import Program


class Picks(NamedTuple):
    """How a traceback chooses, and where it writes.

    With `uniforms`, each pick is drawn in proportion to its weight. Without, it is the first
    whose score is within `tolerance` of the best.
    """

    states: Array  # (variables, draws), filled in by the run
    uniforms: Array  # (picks, draws), or empty
    tolerance: float = 0.0


NO_PICKS = Picks(np.empty((0, 0), STATE), np.empty((0, 0)))


class Executor(abc.ABC):
    """Runs the instructions of one program in one semiring. Safe to share between threads."""

    def __init__(
        self, program: Program, semiring: Semiring, scaling: Scaling, constants: Tables
    ) -> None:
        self.program, self.semiring, self.scaling = program, semiring, scaling
        self.constants = constants.operands(semiring, scaling)
        self.constant_starts = constants.starts
        counts = program.layout.cells[program.outputs].astype(np.int64)
        self.starts = np.concatenate([[0], counts.cumsum()])

    @abc.abstractmethod
    def run(
        self, states: Array, given: Tables | None, picks: Picks
    ) -> tuple[Results, Array | None]:
        """Run the program on each row.

        Parameters
        ----------
        states : (variables, rows) int array
            The observed states, with -1 for hidden.
        given : Tables or None
            The inputs that are not constant, with one row or as many as `states`.
        picks : Picks
            For a traceback, which runs on one row.

        Returns
        -------
        results : Results
        unsafe : (rows,) bool array, or None if there are none
            The rows where a scaled product may have underflowed. Their results mean nothing.
        """
