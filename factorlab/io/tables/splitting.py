"""Split a table's text into columns of text, and refuse rows that do not fit the header."""

import io
import itertools
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from factorlab.aliases import Array
from factorlab.errors import FormatError
from factorlab.io.tables.header import Row
from factorlab.io.tables.layout import HEAD, SPACES, Layout, filled, rows_of


class Column:
    """A column's texts, which may repeat, and which of them each row has."""

    def __init__(self, name: str, texts: list[str], codes: Array) -> None:
        self.name, self.texts, self.codes = name, texts, codes

    @cached_property
    def words(self) -> list[str]:
        """The texts without their outer spaces."""
        return list(map(str.strip, self.texts))

    def among(self, words: Collection[str]) -> Array:
        """Say for each text whether it is one of `words`."""
        return np.fromiter(map(set(words).__contains__, self.words), bool, len(self.words))

    def rows_with(self, word: str) -> Array:
        """Say for each row whether it holds `word`."""
        return np.asarray(self.among([word])[self.codes])


class Body:
    """The rows under a header, the empty ones too.

    Attributes
    ----------
    columns : list of Column
    empty : (rows,) bool array
    """

    def __init__(self, text: str, layout: Layout) -> None:
        self._text = "".join(text.split("\n", layout.skipped)[layout.skipped :])
        self._layout, self._data = layout, self._text.encode()
        self._least = max([i for i, name in enumerate(layout.names, 1) if name.strip()], default=1)
        first = list(itertools.islice(filled(rows_of(self._text, layout.sep)), HEAD))
        width = self._widest(first)
        try:
            columns = self._parse(width, first)
        except pd.errors.ParserError:  # a later row is longer
            try:
                columns = self._parse(width := self._widest(self._rows(strict=True)), first)
            except pd.errors.ParserError as error:
                raise FormatError(f"line {layout.skipped + 1}: cannot be split: {error}") from None
        self.columns = columns[: len(layout.names)]
        self.empty = np.ones(len(columns[0].codes), bool)
        for column in columns:
            if self.empty.any():
                self.empty &= column.rows_with("")
        if width == 1 and b'""' in self._data:  # which is how pandas writes a lone gap
            self.empty &= [not row.cells for row in rows_of(self._text, layout.sep)]
        # pandas pads short rows in silence, and a stray quote joins lines.
        short = bool((columns[self._least - 1].rows_with("") & ~self.empty).any())
        if short and b'"' not in self._data and layout.sep != SPACES:
            short = self._data.count(layout.sep.encode()) != (width - 1) * len(self.empty)
        joined = self._data.count(b"\n") + (self._data[-1:] not in b"\n") > len(self.empty)
        if short or joined or not all(c.rows_with("").all() for c in columns[len(self.columns) :]):
            self._widest(self._rows(strict=joined))

    def line(self, row: int) -> int:
        """Return the line of the file on which a row starts."""
        if b'"' in self._data:
            row = next(itertools.islice(rows_of(self._text, self._layout.sep), row, None)).start
        return self._layout.skipped + row + 1

    def _rows(self, strict: bool) -> Iterable[Row]:
        above = self._layout.skipped  # kept as empty lines, for the errors of `rows_of`
        for row in filled(rows_of("\n" * above + self._text, self._layout.sep, strict)):
            yield row._replace(start=row.start - above)

    def _widest(self, rows: Iterable[Row]) -> int:
        """Check that each row has a cell for each name, and after those only empty ones."""
        widest = count = len(self._layout.names)
        for start, _, cells, _ in rows:
            if len(cells) < self._least or "".join(cells[count:]).strip():
                sep = self._layout.sep
                hint = "; quote a cell that holds the separator" * (len(cells) > count)
                raise FormatError(
                    f"line {self._layout.skipped + start + 1}: this row has {len(cells)} cells, "
                    f"separated by {sep!r}, for {count} columns{hint}"
                )
            widest = max(widest, len(cells))
        return widest

    def _parse(self, width: int, first: list[Row]) -> list[Column]:
        sep, names = self._layout.sep, [*self._layout.names, *[""] * width]
        varied = [len({"".join(row.cells[i : i + 1]) for row in first}) > 100 for i in range(width)]
        frame = pd.read_csv(
            io.BytesIO(sep.join(['""'] * width).encode() + b"\n" + self._data),  # sets the width
            sep=r"\s+" if sep == SPACES else sep,
            header=None,
            dtype={i: object if varied[i] else "category" for i in range(width)},
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
        return [
            Column(name, cells.tolist(), np.arange(1, len(cells)))
            if cells.dtype == object
            else Column(name, cells.cat.categories.tolist(), cells.cat.codes.to_numpy()[1:])
            for name, (_, cells) in zip(names, frame.items(), strict=False)
        ]
