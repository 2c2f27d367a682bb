"""The Bayesian Interchange Format, as bnlearn, JavaBayes, aGrUM and pgmpy write it."""

import itertools
import math
import re
from typing import Any

from factorlab.algebra.variable import Variable
from factorlab.cpds.base import describe_row
from factorlab.errors import FormatError, listing
from factorlab.io.export import export, joined, quoted
from factorlab.io.network import Family, Network
from factorlab.io.source import Source

_LEXEME = re.compile(r'"((?:[^"\\\n]|\\.)*+)("?)|//.*|/\*(?s:.*?)(?:\*/|(\Z))')
_BLOCK = re.compile(
    r"\b(?:variable\s++([^{};\n]{1,999}+)\s*+|probability\s*+\(([^{}()]*+)\)\s*+"
    r"|network\b[^{};\n]{0,999}+\s*+)\{((?:[^{}]++|\{[^{}]*+\})*+)(\}?)"
)
_TYPE = re.compile(r"\btype\s++discrete\s*+\[\s*+(\d{1,9})\s*+\]\s*+\{([^{}]*+)\}")
_PROPERTY = re.compile(r"(?:^|(?<=;))[ \t]*+property\b[^;\n]*+", re.MULTILINE)
_SPACED_WORD = re.compile(r"(?:[(\[][^()\[\]]*+[)\]]|[^,])++")  # such as 'very low' or '(0, 5]'
_KEYWORD = re.compile(r"(table|default)\b")
_NOTE = re.compile(r"\bproperty\s++factorlab\s*+=\s*+(\0\d++)")
_BARE = re.compile(
    r"(?!(?:network|variable|probability|property|type|discrete|table|default)\Z)\w+", re.ASCII
)


def read(source: Source) -> Any:
    """Parse a BIF file."""
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.error = source, source.error
        self.strings: list[str] = []
        self.network = Network(source, source.error)
        self.places: dict[str, dict[str, int]] = {}  # of each variable's states
        if any(mark in source.text for mark in ('"', "//", "/*")):
            source.text = _LEXEME.sub(self._set_aside, source.text)

    def _set_aside(self, found: re.Match[str]) -> str:
        """Drop a comment, or replace a quoted string with a word that stands for it."""
        if found[3] is not None:
            raise self.error(found.start(), "a comment is never closed")
        if found[2] == "":  # a lone quote is text, as in 5"
            return found[0]
        if found[1] is None:
            return " " + "\n" * found[0].count("\n")
        self.strings.append(re.sub(r'\\(["\\])', r"\1", found[1]))
        return f" \0{len(self.strings) - 1} "

    def _words(self, text: str, count: int | None = None) -> list[str]:
        """Split at commas and spaces, or at commas outside brackets if that gives `count` words."""
        words = text.replace(",", " ").split()
        if count is not None and len(words) != count and "\0" not in text:
            spaced = [word.strip() for word in _SPACED_WORD.findall(text)]
            words = spaced if len(spaced) == count and all(spaced) else words
        if self.strings:
            return [self.strings[int(word[1:])] if word[0] == "\0" else word for word in words]
        return words

    def read(self) -> Any:
        text, declared, blocks, end = self.source.text, self.network.variables, [], 0
        for block in _BLOCK.finditer(text):
            self._check_gap(end, block.start())
            end = block.end()
            if not block[4]:
                raise self.error(block.start(), "this block's braces are not closed")
            if block[1] is not None:
                self._declare(block)
            elif block[2] is not None:
                blocks.append(block)
        self._check_gap(end, len(text))
        if not declared and not re.search(r"\bnetwork\b.*\s*\{", text[:1000]):
            raise self.error(0, "this is not a BIF file: it declares no network and no variable")
        for block in blocks:
            self.network.define(self._family(block), block.start())
        return self.network.build("probability block")

    def _check_gap(self, start: int, stop: int) -> None:
        """Pass over text between blocks, unless it is the remains of one."""
        if stop - start > 1 and (brace := re.search(r"[{}]", self.source.text[start:stop])):
            raise self.error(
                start + brace.start(),
                "this brace belongs to no network, variable or probability block",
            )

    def _declare(self, block: re.Match[str]) -> None:
        at, names = block.start(), self._words(block[1], 1)
        if len(names) != 1:
            raise self.error(at, "a variable needs one name")
        name, kinds = names[0], list(_TYPE.finditer(block[3]))
        if len(kinds) != 1:
            raise self.error(at, f"{name!r} needs one 'type discrete [ count ] {{ states }}'")
        count = int(kinds[0][1])
        states = self._words(kinds[0][2], count)
        if len(states) != count:
            raise self.error(at, f"{name!r} declares {count} states, and lists {listing(states)}")
        note = _NOTE.search(block[3]) if self.strings else None
        variable = self.network.declare(
            name, states, at, note=self._words(note[1])[0] if note else ""
        )
        self.places[variable.name] = {state: i for i, state in enumerate(states)}

    def _scope(self, block: re.Match[str]) -> list[Variable]:
        """Read the child and the parents from the head of a probability block."""
        at, head = block.start(), block[2].replace("|", ",")
        names = self._words(head)
        if not all(name in self.network.variables for name in names):
            spaced = self._words(head, head.count(",") + 1)
            names = spaced if all(name in self.network.variables for name in spaced) else names
        scope = self.network.scope(names, at)
        if "|" in block[2] and len(self._words(block[2].partition("|")[0], 1)) != 1:
            raise self.error(at, "a block needs exactly one variable before the '|'")
        self.network.cells(scope, at)
        return scope

    def _entries(
        self, block: re.Match[str], child: Variable, parents: list[Variable]
    ) -> dict[int | str, tuple[list[str], int]]:
        """Return the numbers and offset of each row by its number, "table" and "default"."""
        body, end = block[3], block.start(3)
        if "property" in body:
            body = _PROPERTY.sub(lambda found: " " * len(found[0]), body)
        places = [self.places[parent.name] for parent in parents]
        entries: dict[int | str, tuple[list[str], int]] = {}
        k = child.size
        for raw in body.split(";"):
            statement = raw.lstrip()
            end += len(raw) + 1
            at, count = end - 1 - len(statement), k
            row: Any = 0
            if statement[:1] == "(":
                head, _, rest = statement[1:].rpartition(")")
                labels = self._words(head, len(parents))
                try:
                    for place, label in zip(places, labels, strict=True):
                        row = row * len(place) + place[label]
                except (KeyError, ValueError):
                    raise self._bad_labels(at, child, parents, labels) from None
            elif not statement:
                continue
            elif keyword := _KEYWORD.match(statement):
                row, rest = keyword[1], statement[keyword.end() :]
                count = k * math.prod(map(len, places)) if row == "table" else k
            else:
                raise self.error(at, f"expected a row, 'table' or 'default' for {child.name!r}")
            words = rest.replace(",", " ").split()
            if len(words) != count:
                raise self.error(at, f"{child.name!r} needs {count} numbers here, not {len(words)}")
            if row in entries:
                if isinstance(row, str):
                    raise self.error(at, f"the {row} of {child.name!r} is repeated")
                raise self.error(
                    at, f"the row of {describe_row(child.name, parents, row)} is repeated"
                )
            entries[row] = words, at
        return entries

    def _bad_labels(
        self, at: int, child: Variable, parents: list[Variable], labels: list[str]
    ) -> FormatError:
        if len(labels) != len(parents):
            return self.error(
                at, f"a row of {child.name!r} needs {len(parents)} states, not {labels}"
            )
        parent, label = next(
            (p, s) for p, s in zip(parents, labels, strict=True) if s not in p.states
        )
        states = listing(parent.states)
        return self.error(
            at, f"{label!r} is not a state of {parent.name!r}; its states are {states}"
        )

    def _family(self, block: re.Match[str]) -> Family:
        """Take each row from its own statement, else from ``table``, else from ``default``."""
        child, *parents = self._scope(block)
        entries = self._entries(block, child, parents)
        n = math.prod([parent.size for parent in parents])
        table, default = entries.get("table"), entries.get("default")
        words: list[str] = []
        for row in range(n):
            if entry := entries.get(row):
                words += entry[0]
            elif table:
                words += table[0][row::n]  # there the child is the slowest axis
            elif default:
                words += default[0]
            else:
                why = f"the row of {describe_row(child.name, parents, row)} is missing"
                if re.search(r"\bproperty\s+function\b", block[3]):
                    why += "; 'property function' is not supported"
                raise self.error(block.start(), why)

        def error(row: int, message: str) -> FormatError:
            return self.error((entries.get(row) or table or entries["default"])[1], message)

        cells = self.source.numbers(words, lambda index, why: error(index // child.size, why))
        return Family(child, parents, cells, error)


def write(model: Any) -> str:
    """Write a Bayesian network, one labelled row a line."""
    nodes, parts = export(model, "BIF"), ["network unknown {\n}\n"]
    names = {node.name: _word(node.name) for node in nodes}
    states = {node.name: list(map(_word, node.states)) for node in nodes}
    for node in nodes:
        labels = states[node.name]
        note = f'  property factorlab = "{node.note()}";\n' if node.tied_to else ""
        parts.append(
            f"variable {names[node.name]} {{\n"
            f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};\n{note}}}\n"
        )
    for node in nodes:
        rows = joined(node.words, len(node.states), ", ")
        if node.parents:
            heads = map(", ".join, itertools.product(*map(states.__getitem__, node.parents)))
            body = "(" + ";\n  (".join(map(") ".join, zip(heads, rows, strict=True)))
            given = " | " + ", ".join(map(names.__getitem__, node.parents))
        else:
            body, given = f"table {rows[0]}", ""
        parts.append(f"probability ( {names[node.name]}{given} ) {{\n  {body};\n}}\n")
    return "".join(parts)


def _word(text: str) -> str:
    return text if _BARE.fullmatch(text) else quoted(text)
