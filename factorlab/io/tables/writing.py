"""Write a DataFrame as CSV in which no label can start a spreadsheet's formula."""

import re
from typing import Any

import numpy as np
import pandas as pd

from factorlab.io.tables.cells import guarded
from factorlab.io.target import spell
from factorlab.models.labels import factorize

_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^\s|\s$')


def to_csv(frame: pd.DataFrame, sep: str = ",") -> str:
    """Write the header and the rows, without the index."""
    columns = [_cells(str(name), column) for name, column in frame.items()]
    rows = map(sep.join, zip(*columns, strict=True))
    return "\n".join([sep.join(map(_text, frame.columns)), *rows, ""])


def _cells(name: str, column: "pd.Series[Any]") -> list[str]:
    if column.dtype.kind == "f":
        return spell(column.to_numpy())
    codes, labels = factorize(name, column)
    return np.array([*map(_text, labels), "?"], object)[codes].tolist()  # type: ignore[no-any-return]


def _text(label: Any) -> str:
    text = guarded(str(label))
    return '"' + text.replace('"', '""') + '"' if not text or _NEEDS_QUOTES.search(text) else text
