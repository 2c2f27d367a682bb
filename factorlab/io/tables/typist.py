"""Turn columns of text into a model's labels, numbers, or categories."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from factorlab.algebra.variable import Variable, composed
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError
from factorlab.io.tables import cells
from factorlab.io.tables.splitting import Column
from factorlab.models.columns import CellError, fill_states
from factorlab.models.data import decode

_TRUTHS = {"true": True, "false": False}
_PADDED = re.compile(r"(?:^|\n)0\d")  # such as 007, which is a label and no number


class AmbiguousCellError(CellError):
    """A cell has two readings."""


class Typist:
    """Types the columns of one table, which share their decimal mark.

    `variables` holds the model's, by the names of their columns.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        variables: Mapping[str, Variable],
        sep: str,
        decimal: str | None,
        missing: Collection[str] | None,
    ) -> None:
        self._columns, self._variables, self._sep, self._decimal = columns, variables, sep, decimal
        self._given = missing is not None
        self._missing = {"", *(cells.MISSING if missing is None else missing)}
        self._gaps = self._missing.union(() if self._given else cells.MOSTLY_MISSING)
        self._codes = [float(x) for x in missing or () if cells.PLAIN_NUMBER.fullmatch(x)]  # -999

    def convert(self, column: Column) -> Any:
        """Return a column's values (rows,)."""
        variable = self._variables.get(column.name)
        if variable is not None and variable.discrete:
            return self._states(column, variable)
        try:
            numbers = self._numbers(column, continuous=variable is not None)
        except CellError:
            if variable is not None or not self._variables:
                raise
            numbers = None  # the model has no use for this column
        return self._categories(column) if numbers is None else numbers

    def _states(self, column: Column, variable: Variable) -> Any:
        labels = [self._label(column, variable, text) for text in column.texts]
        row = np.empty(len(column.codes), STATE)
        fill_states(row, variable, (column.codes, labels), pd.RangeIndex(len(row)))
        series = decode([variable], [row])[variable.name]
        gappy = series.dtype.kind in "biu" and row.min(initial=0) < 0
        return (series.convert_dtypes().mask(row < 0) if gappy else series).array

    def _label(self, column: Column, variable: Variable, text: str) -> Any:
        if (text := cells.unguarded(text)) in variable.states:
            return text
        word = text.strip()
        if (state := _state(variable, word)) is not None:
            if state == word or word not in self._missing:
                return state
            if word and not self._given:
                why = f"may be the state {state!r} or missing; give missing="
                raise _error(column, word, why, AmbiguousCellError)
        if word in self._gaps:
            return None
        numbers = {float(cells.plain([word], mark)[0]) for mark in self._allowed([word])}
        state = _state(variable, numbers.pop()) if len(numbers) == 1 else None
        return text if state is None else state

    def _allowed(self, words: Sequence[str]) -> set[str]:
        return cells.marks_of(words, self._decimal or ".,")

    @cached_property
    def _numerals(self) -> dict[str, tuple[Array, list[str], set[str]]]:
        """For each column that may hold numbers: which texts are no gap, those, their marks."""
        found = {}
        for column in self._columns:
            if not getattr(self._variables.get(column.name), "discrete", False):
                filled = ~column.among(self._gaps)
                words = list(itertools.compress(column.words, filled.tolist()))
                found[column.name] = filled, words, self._allowed(words)
        return found

    def _numbers(self, column: Column, continuous: bool) -> Any:
        """Return floats or integers, or None for a column of text."""
        filled, words, marks = self._numerals[column.name]
        if not marks:
            stray = next((word for word in words if not cells.NUMBER.fullmatch(word)), None)
            if stray is None and (continuous or self._decimal is None):
                mark = min(self._allowed(words[:1]), default=self._decimal or ".")
                stray = next(word for word in words if mark not in cells.marks_of([word], mark))
                why = f"is no number with the decimal mark {mark!r}, which others have"
                raise _error(column, stray, why, AmbiguousCellError)
            if continuous:
                raise _error(column, stray or words[0], "is no number")
            if stray is not None and _mostly_measurements(set(words)):
                why = "is no number, unlike the rest; correct it, or list it in missing="
                raise _error(column, stray, why, AmbiguousCellError)
            return None
        text = "\n".join(words)
        if not continuous and (
            _PADDED.search(text) or (not words and set(column.words) - self._missing)
        ):
            return None
        plain = cells.plain(words, self._mark(column, words, marks, text))
        if not continuous and words and not re.search("[.eE]", "".join(plain)):
            if max(map(len, plain)) > 18:  # an identifier, which a float would round
                return None
            integers = np.zeros(len(filled), np.int64)
            integers[filled] = list(map(int, plain))
            values, gaps = integers[column.codes], ~filled[column.codes]
            return pd.arrays.IntegerArray(values, gaps) if gaps.any() else values
        numbers = np.full(len(filled), np.nan)
        numbers[filled] = np.fromiter(map(float, plain), float, len(plain))
        numbers[np.isin(numbers, self._codes)] = np.nan
        if (endless := np.isinf(numbers)).any():
            raise _error(column, column.words[endless.argmax()], "is beyond float64")
        return numbers[column.codes]

    def _mark(self, column: Column, words: list[str], marks: set[str], text: str) -> str:
        """Settle a column such as 1,234 and 5,678 by the other columns, or by the separator."""
        used = {mark for mark in ".," if mark in text}
        if len(marks) == 1 or not used:
            return min(marks)
        shown = {min(found) for *_, found in self._numerals.values() if len(found) == 1}
        usual = "," if self._sep == ";" else "."
        if len(shown) < 2:
            (mark,) = shown or {usual}
            # Another column may only look like numbers, so it alone makes no 1.234 into 1234.
            if used == {mark} or (shown and (mark == usual or self._sep not in ",;")):
                return mark
        word = next(word for word in words if used & set(word))
        why = "may have a decimal mark or a thousands separator; give decimal='.' or decimal=','"
        raise _error(column, word, why, AmbiguousCellError)

    def _categories(self, column: Column) -> Any:
        labels = [
            None if x in self._missing else composed(cells.unguarded(x)) for x in column.words
        ]
        truths = [_TRUTHS.get(label.lower()) if label else None for label in labels]
        if truths.count(None) == labels.count(None):
            values = pd.array(truths, "boolean")[column.codes]
            return values if values.isna().any() else values.to_numpy(bool)
        codes, categories = pd.factorize(np.array(labels, object), sort=True)
        return pd.Categorical.from_codes(codes[column.codes], pd.Index(categories.tolist()))


def _mostly_measurements(words: set[str]) -> bool:
    """Tell numbers with a slip among them from labels such as 1, 2, 3 and 4+."""
    numbers = list(filter(cells.NUMBER.fullmatch, words))
    many = len(numbers) > 20 or any(re.search("[.,]", number) for number in numbers)
    return many and len(numbers) >= 4 * (len(words) - len(numbers))


def _state(variable: Variable, label: Any) -> Any:
    try:
        return variable.states[variable.index(label)]
    except EvidenceError:
        return None


def _error(column: Column, word: str, why: str, kind: type[CellError] = CellError) -> CellError:
    row = int(column.rows_with(word).argmax())
    return kind.at(pd.RangeIndex(row + 1), row, column.name, f"{word!r} {why}")
