"""Read and write models, evidence and data. Each format's module loads on first use."""

import importlib
import os
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from factorlab.collector import collector_paused
from factorlab.errors import FormatError, format_bytes
from factorlab.io import source
from factorlab.io.source import Path, Source, extension

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load", "load_evidence", "read_data", "save"]

#: The module of each extension, which has ``read(source)`` and ``write(model)``.
FORMATS = {
    ".bif": "bif",
    ".xml": "xmlbif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".uai": "uai",
    ".json": "native",
}


def format_of(path: Path) -> ModuleType:
    """Return the module for a model file's name."""
    if extension(path) not in FORMATS:
        raise FormatError(
            f"{os.fspath(path)}: the name of a model file must end in "
            f"{', '.join(FORMATS)}, and then perhaps .gz"
        )
    return importlib.import_module(f"factorlab.io.{FORMATS[extension(path)]}")


@collector_paused
def load(path: Path) -> Any:
    """Read a model from a file, which may also end in ``.gz``.

    Parameters
    ----------
    path : str or path
        ``.json`` (our own format), ``.bif``, ``.xml`` (XMLBIF; also ``.xmlbif``, ``.bifxml``),
        ``.net`` (Hugin), ``.xdsl`` (GeNIe) or ``.uai``.

    Returns
    -------
    BayesNet, MarkovNet or InfluenceDiagram; from JSON, whatever `save` was given
        In other formats than JSON, labels are strings, rows that sum to 1 within 1e-3 are
        normalised, and decisions forget nothing. A UAI file's variables are named ``"0"``,
        ``"1"``, ..., and have integer states.

    Raises
    ------
    FormatError
        With the file and line, if the file is not a whole and valid model.
    OSError
        If it cannot be opened.
    """
    return format_of(path).read(Source.read(path))


@collector_paused
def save(model: Any, path: Path) -> None:
    """Write a model in the format that the file's name gives, as for `load`.

    JSON holds every model exactly, and also a prior or a mapping from names to priors. The
    other formats have text labels (UAI has only numbers), and take a table in place of a
    discrete CPD that they lack. A save that fails leaves the old file as it was.

    Raises
    ------
    FormatError
        If the format cannot hold the model.
    OSError
    """
    from factorlab.io.target import write_atomically

    writer = format_of(path)
    try:
        data = writer.write(model).encode(errors="backslashreplace")  # for JSON's lone surrogates
        if len(data) > source.MOST_BYTES:
            raise FormatError(f"it would be over the limit of {format_bytes(source.MOST_BYTES)}")
    except ValueError as error:  # a FormatError, or an integer too long for Python to write
        hint = "" if extension(path) == ".json" else "; save it as .json"
        raise FormatError(f"{os.fspath(path)}: {error}{hint}") from None
    write_atomically(path, data)


def load_evidence(path: Path, case: int | None = None) -> dict[str, int]:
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
    from factorlab.io.uai import read_evidence

    return read_evidence(Source.read(path), case)


def read_data(
    path: Path,
    model: Any = None,
    *,
    names: Sequence[str] | None = None,
    skip: int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] | None = None,
    keep_empty: bool | None = None,
    encoding: str = "utf-8-sig",
) -> "pd.DataFrame":
    """Read a table separated by commas, semicolons, tabs or spaces, gzipped or not.

    The separator, the decimal mark and the header's line are worked out from the file. Where
    it allows two readings, the error names the option that settles it.

    Parameters
    ----------
    path : str or path
    model : optional
        Its variables' cells are checked, and become its labels. A state called ``NA`` stays one.
    names : list of str, optional
        The columns of a file that has no header.
    skip : int, optional
        The number of lines above the header, or above the data if `names` is given.
    sep : str, optional
        One character; ``" "`` stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
    missing : list of str, optional
        What marks a missing cell, besides nothing; by default ``?``, ``NA`` and the like.
    keep_empty : bool, optional
        Whether an empty row above others is a case with every cell missing. By default it is
        skipped; for a `DBN`, whose time it would shift, it is refused.
    encoding : str

    Returns
    -------
    DataFrame
        Text is categorical, and integers with gaps are ``Int64``.

    Raises
    ------
    FormatError
        With the file and line, if the table is malformed or ambiguous.
    EvidenceError
        For an unknown label, or a column that nearly names a variable that has none.
    OSError
    """
    from factorlab.io.tables.reading import read_table

    return read_table(path, model, names, skip, sep, decimal, missing, keep_empty, encoding)
