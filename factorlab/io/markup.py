"""Read XML with line numbers and without entities, and write its text."""

import contextlib
import re
from collections.abc import Collection
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from factorlab.aliases import Array
from factorlab.errors import FormatError
from factorlab.io.network import word_at
from factorlab.io.source import MOST_DEPTH, Locate, Source

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

_ENTITY = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)[^\s&;<]++;")


class Document:
    """A parsed file whose root has the tag `root`, and in which `leaves` hold only text.

    Lines are looked up only for an error, so the place of an element is its ``id``.
    """

    def __init__(self, source: Source, root: str, leaves: Collection[str]) -> None:
        self._source, self._leaves, builder = source, leaves, TreeBuilder()
        self._top, parser, size = builder.start("", {}), _parser(source), len(source.data)
        parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
        parser.CharacterDataHandler = builder.data
        try:
            at = 0
            while at <= size:  # in growing parts, to refuse deep nesting early
                start, at = at, 4 * at + (1 << 20)
                try:
                    parser.Parse(source.data[start:at], at > size)
                finally:
                    self._check_depth()
        except FormatError:
            raise
        except expat.ExpatError as error:
            why = f"this is not XML in its declared encoding: {expat.ErrorString(error.code)}"
            raise source.error_in(error.lineno, why) from None
        except (LookupError, ValueError) as error:
            raise source.error_in(1, f"the declared encoding cannot be read: {error}") from None
        (self.root,) = self._top
        if (found := self.root.tag.lower()) != root:
            raise self.error(id(self.root), f"expected a <{root}> document, and found <{found}>")

    def _check_depth(self) -> None:
        level = [self._top]
        for _ in range(MOST_DEPTH + 1):
            if not (level := [child for element in filter(len, level) for child in element]):
                return
        raise self.error(id(level[0]), f"elements are nested over the limit of {MOST_DEPTH} deep")

    def error(self, place: int, message: str, below: int = 0) -> FormatError:
        """Make an error for the line of an element, or for one `below` it."""
        number = list(map(id, self._top.iter())).index(place)
        parser, lines = _parser(self._source), [0]

        def start(*_: object) -> None:
            lines.append(parser.CurrentLineNumber)
            if len(lines) > number:
                raise StopIteration

        parser.StartElementHandler = start
        with contextlib.suppress(StopIteration):
            parser.Parse(self._source.data, True)
        return self._source.error_in(lines[-1] + below, message)

    def by_word(self, element: Element) -> Locate:
        """Return what makes an error for the line of a word of the text."""
        text = element.text or ""
        return lambda i, why: self.error(id(element), why, text.count("\n", 0, word_at(text, i)))

    def numbers(self, element: Element) -> Array:
        """Return the numbers in the text."""
        return self._source.numbers(element.text or "", self.by_word(element))

    def admit(self, element: Element, tags: Collection[str]) -> None:
        """Put the children's tags in lower case. Refuse others, which may change the model."""
        for child in element:
            child.tag = tag = child.tag.lower()
            if tag not in tags:
                named = f"<{tag}>" + (f" {key!r}" if (key := child.get("id")) else "")
                raise self.error(id(child), f"{named} is not supported in <{element.tag.lower()}>")
            if len(child) and tag in self._leaves:
                self.admit(child, ())

    def one(self, element: Element, tag: str) -> Element:
        """Return the one child with this tag."""
        if len(found := element.findall(tag)) != 1:
            why = f"this <{element.tag.lower()}> needs one <{tag}>, and has {len(found)}"
            raise self.error(id(element), why)
        return found[0]

    def words(self, element: Element, tag: str) -> list[str]:
        """Split the text of the child with this tag, if there is one."""
        return [] if element.find(tag) is None else text_of(self.one(element, tag)).split()


def text_of(element: Element) -> str:
    """Return the text without its outer spaces."""
    return (element.text or "").strip()


def _parser(source: Source) -> Any:
    """Make a parser that refuses entities."""
    parser: Any = expat.ParserCreate()

    def refuse(name: str, *_: object) -> NoReturn:
        why = f"the XML entity {name!r} is not expanded; write its text in its place"
        raise source.error_in(parser.CurrentLineNumber, why)

    def check_references() -> bool:  # with an outside DTD, expat would drop them from attributes
        found = _ENTITY.search(source.data.replace(b"\0", b""))
        parser.NotStandaloneHandler = None
        return not found or refuse(found[0][1:-1].decode(errors="replace"))

    parser.buffer_text = parser.specified_attributes = True
    parser.NotStandaloneHandler = check_references
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    return parser


def escaped(text: str) -> str:
    """Write text for an element or an attribute."""
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return text.replace(">", "&gt;").replace('"', "&quot;")
