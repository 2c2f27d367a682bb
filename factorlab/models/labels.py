"""Number the labels of one column, in the fastest way that its storage allows."""

from typing import Any

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.errors import EvidenceError

Coded = tuple[Array, list[Any]]

_HEAD = 1000  # rows that show what a column is like; shorter ones need no fast path
_FEW = 256  # labels


def factorize(name: str, column: Any) -> Coded:
    """Return a code (rows,) for each cell, and the label of each code.

    A missing cell has the code -1, or a label that is None or NaN. Labels may repeat, and some
    may be those of no cell.
    """
    import pandas as pd

    if hasattr(column, "to_physical"):
        return _polars(name, column)
    if isinstance(column, pd.Series | pd.Index):
        column = column.array
    if isinstance(column, pd.Categorical):
        return column.codes, column.categories.tolist()
    if isinstance(column, list | tuple | range):
        column = np.fromiter(column, object, len(column))  # no label changes its type
    elif np.ma.isMaskedArray(column):
        column = np.ma.filled(column.astype(object), np.nan)
    elif isinstance(column, pd.arrays.NumpyExtensionArray | pd.arrays.StringArray) or (
        not isinstance(column, pd.api.extensions.ExtensionArray)
    ):
        column = np.asarray(column)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise EvidenceError(
            f"the column {name!r} needs one label a row, and has the shape {column.shape}"
        )
    try:
        if len(column) and (coded := _quickly(column)):
            return coded
        codes, labels = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise EvidenceError(f"the column {name!r} holds a cell that is no label: {error}") from None
    return codes, labels.tolist()


def declares_states(column: Any) -> bool:
    """Say whether a column's type lists its labels, in order."""
    dtype = getattr(column, "dtype", None)
    return hasattr(getattr(dtype, "categories", None), "to_list")


def _quickly(column: Any) -> Coded | None:
    if type(column) is not np.ndarray:
        return _arrow_text(column) if getattr(column.dtype, "storage", "") == "pyarrow" else None
    if column.dtype == bool:
        return column.astype(np.int8), [False, True]
    if column.dtype.kind in "iuf":
        return _whole_numbers(column)
    if len(column) < _HEAD:
        return None
    if column.dtype.kind == "U":
        edges = np.arange(len(column) + 1) * column.itemsize
        found = _text(edges, np.ascontiguousarray(column).view(np.uint8))
        return found and (found[0], column[found[1]].tolist())
    return _addresses(column) if column.dtype == object else None


def _whole_numbers(column: Array) -> Coded | None:
    """Count from the least number, if all are integers or NaN and they lie close together."""
    if column.dtype.kind != "f":
        least, most = int(column.min()), int(column.max())
    else:
        least, most = np.fmin.reduce(column).item(), np.fmax.reduce(column).item()
    if not (most - least < _FEW and -1000 < least < 1000 and least == int(least)):
        return None
    labels = list(range(int(least), int(most) + 1))
    if column.dtype.kind != "f":
        return (column.astype(np.int16) - np.int16(least) if least else column), labels
    filled = np.fmax(column, least - 1)
    codes = filled.astype(np.int16)
    return (codes - np.int16(least), labels) if (codes == filled).all() else None


def _addresses(column: Array) -> Coded | None:
    """Go by address where a few objects fill the column, as that spares hashing them."""
    import pandas as pd

    if len(set(map(id, column[:200]))) > 50:
        return None
    codes, addresses = pd.factorize(np.frombuffer(column.tobytes(), np.intp), size_hint=_FEW)
    early = codes[:_HEAD] if codes[:_HEAD].max() + 1 == len(addresses) else codes
    examples = np.empty(len(addresses), np.intp)
    examples[early] = np.arange(len(early))
    merged, labels = pd.factorize(column[examples])  # each missing cell may have its own NaN
    if len(addresses) < _FEW:
        return codes, column[examples].tolist()
    return merged[codes], labels.tolist()


def _polars(name: str, column: Any) -> Coded:
    import polars as pl

    if column.dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return codes, column.dtype.categories.to_list()
    if column.dtype == pl.Categorical:
        codes, numbers = factorize(name, column.to_physical())
        seen = column.drop_nulls().unique()
        label = dict(zip(seen.to_physical(), seen, strict=True))
        return codes, [label.get(number) for number in numbers]
    if column.dtype != pl.String:
        exact = column.dtype.is_float() or not column.null_count()
        if not exact and column.dtype.is_integer():  # gaps turn it into floats
            exact = max(column.max() or 0, -(column.min() or 0)) < 2**53
        return factorize(name, column.to_numpy() if exact else column.to_list())
    labels = column.head(_HEAD).drop_nulls().unique().to_list()
    if len(labels) <= 8:  # comparing is several times faster than hashing
        codes = np.full(len(column), -1, np.int8)
        for code, text in enumerate(labels, 1):
            codes += column.eq_missing(text).to_numpy().view(np.int8) * np.int8(code)
        if np.count_nonzero(codes < 0) == column.null_count():
            return codes, labels
    labels = column.drop_nulls().unique().to_list()
    return column.replace_strict(labels, range(len(labels)), default=-1).to_numpy(), labels


def _arrow_text(column: Any) -> Coded | None:
    array = column.__arrow_array__()
    if str(array.type) != "large_string" or len(array) < _HEAD:
        return None
    array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    _, edges, text = array.buffers()
    edges = np.frombuffer(edges, np.int64, len(array) + 1, 8 * array.offset)
    if (found := _text(edges, np.frombuffer(text or b"", np.uint8))) is None:
        return None
    codes, examples = found
    if array.null_count:
        codes |= -np.asarray(array.is_null()).view(np.int8)
    cells = [text[edges[row] : edges[row + 1]] for row in examples]  # a gap may hold any bytes
    return codes, [cell.to_pybytes().decode(errors="replace") for cell in cells]


def _text(edges: Array, text: Array) -> tuple[Array, Array] | None:
    """Code the strings ``text[edges[i]:edges[i + 1]]``, if few differ; give a row of each."""
    if len(text) < 8 or not jit.worthwhile(1e-8 * len(edges)):
        return None
    words = np.ndarray(len(text) - 7, np.uint64, text, strides=(1,))  # eight bytes from each
    edges = edges.view()
    edges.flags.writeable = words.flags.writeable = False  # so that it is compiled once
    codes, examples = np.empty(len(edges) - 1, np.int16), np.empty(_FEW, np.int64)
    count = _number_strings.compiled(edges, words, codes, examples)
    return None if count < 0 else (codes, examples[:count])


@jit.Kernel
def _number_strings(edges: Array, words: Array, codes: Array, examples: Array) -> int:
    """Fill in each string's code and each code's first row; return their count, or -1.

    The key is a string's length with its first and last eight bytes, and has no branch, which
    random labels would mispredict. Only longer strings than that are compared further.
    """
    u = np.uint64
    slots, keys = np.full(4096, -1, np.int16), np.zeros((len(examples), 3), np.uint64)
    count, last = 0, u(len(words) - 1)
    for row in range(len(codes)):
        start, stop = u(edges[row]), u(edges[row + 1])
        size, at = stop - start, min(start, last)
        mask = ((u(1) << u(4) * min(size, u(8))) << u(4) * min(size, u(8))) - u(1)
        head = (words[at] >> (u(8) * (start - at) & u(63))) & mask
        tail = words[max(stop, u(8)) - u(8)] * u(size > u(8))
        slot = ((head + size) * u(0x9E3779B97F4A7C15) + tail * u(0xC2B2AE3D27D4EB4F)) >> u(52)
        while True:
            code = slots[slot]
            if code < 0:
                if count == len(examples):
                    return -1
                code = slots[slot] = count
                keys[count, 0], keys[count, 1], keys[count, 2] = head, tail, size
                examples[count] = row
                count += 1
            differs = (keys[u(code), 0] ^ head) | (keys[u(code), 1] ^ tail)
            differs |= keys[u(code), 2] ^ size
            if size > u(16) and not differs:
                for i in range(8, np.int64(size) - 8, 8):
                    differs |= words[start + u(i)] ^ words[u(edges[examples[code]] + i)]
            if not differs:
                break
            slot = (slot + u(1)) & u(4095)
        codes[row] = code
    return count
