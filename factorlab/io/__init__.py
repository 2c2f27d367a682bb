"""Read models and evidence from files."""

import os

from factorlab.errors import FormatError
from factorlab.io.bif import read_bif
from factorlab.io.source import Source, extension
from factorlab.io.uai import read_evidence, read_uai
from factorlab.models.bayes_net import BayesNet
from factorlab.models.markov_net import MarkovNet

__all__ = ["load", "load_evidence"]

_READERS = {".bif": read_bif, ".uai": read_uai}


def load(path: str | os.PathLike[str]) -> BayesNet | MarkovNet:
    """Read a model from a ``.bif`` or ``.uai`` file, which may also end in ``.gz``.

    Labels from BIF are strings. A UAI file's variables are named ``"0"``, ``"1"``, ..., and
    have integer states. Rows that sum to 1 within 1e-3 are taken as rounded, and normalised.

    Raises
    ------
    FormatError
        With the file and line, if the file is not a whole and valid model.
    OSError
        If it cannot be opened.
    """
    reader = _READERS.get(extension(path))
    if reader is None:
        raise FormatError(
            f"{os.fspath(path)}: the name of a model file must end in "
            f"{' or '.join(_READERS)}, and then perhaps .gz"
        )
    return reader(Source.read(path))


def load_evidence(path: str | os.PathLike[str], case: int | None = None) -> dict[str, int]:
    """Read a UAI evidence file, with or without a count of cases, gzipped or not.

    Parameters
    ----------
    path : str or path
    case : int, optional
        Which case to take, from 0, if the file holds several.

    Returns
    -------
    dict of name to state

    Raises
    ------
    FormatError, OSError
    """
    return read_evidence(Source.read(path), case)
