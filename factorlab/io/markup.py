"""Read XML with line numbers and without entities, and write its text."""

import re
from collections.abc import Collection
from typing import Any, NoReturn
from xml.parsers import expat

from factorlab.aliases import Array
from factorlab.errors import FormatError
from factorlab.io.network import word_at
from factorlab.io.source import MOST_DEPTH, Source

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

_TOO_DEEP = f"elements are nested over the limit of {MOST_DEPTH} deep"
_ENTITY = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)[^\s&;<]++;")


class Element:
    """An element, with its tag in lower case."""

    __slots__ = ("attributes", "children", "line", "source", "tag", "text")

    def __init__(self, source: Source, tag: str, attributes: dict[str, str], line: int) -> None:
        self.source, self.tag, self.line = source, tag.lower(), line
        self.attributes = attributes
        self.children: list[Element] = []
        self.text = ""

    def error(self, message: str) -> FormatError:
        """Make an error for the element's line."""
        return self.source.error_in(self.line, message)

    def word_error(self, index: int, message: str) -> FormatError:
        """Make an error for the line of a word of the text."""
        below = self.text.count("\n", 0, word_at(self.text, index))
        return self.source.error_in(self.line + below, message)

    def numbers(self) -> Array:
        """Return the numbers in the text."""
        return self.source.numbers(self.text, self.word_error)

    def only(self, tags: Collection[str]) -> None:
        """Refuse any other child, since passing over it might give another model."""
        for child in self.children:
            if child.tag not in tags:
                key = child.attributes.get("id")
                named = f"<{child.tag}>" + (f" {key!r}" if key else "")
                raise child.error(f"{named} is not supported in <{self.tag}>")

    def all(self, *tags: str) -> list["Element"]:
        """Return the children with these tags."""
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str) -> "Element":
        """Return the one child with this tag."""
        found = self.all(tag)
        if len(found) != 1:
            raise self.error(f"this <{self.tag}> needs one <{tag}>, and has {len(found)}")
        return found[0]

    def words(self, tag: str) -> list[str]:
        """Split the text of the child with this tag, if there is one."""
        found = self.all(tag)
        return (found[0] if len(found) == 1 else self.one(tag)).text.split() if found else []


def parse(source: Source, root: str, leaves: Collection[str]) -> Element:
    """Parse a document whose root has the tag `root`, and in which `leaves` hold only text."""
    parser: Any = expat.ParserCreate()
    stack, texts = [Element(source, "", {}, 1)], list[str]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(source, tag, attributes, parser.CurrentLineNumber)
        stack[-1].children.append(element)
        if stack[-1].tag in leaves:
            stack[-1].only(())
        stack.append(element)
        if tag == "extensions":  # most of a GeNIe file's elements, and all about drawing
            parser.StartElementHandler, parser.EndElementHandler = pass_start, pass_end
        texts.clear()
        if len(stack) > MOST_DEPTH:
            raise element.error(_TOO_DEEP)

    def end(_: str) -> None:
        stack.pop().text = "".join(texts)
        texts.clear()

    def pass_start(*_: object) -> None:
        stack.append(stack[-1])
        if len(stack) > MOST_DEPTH:
            raise source.error_in(parser.CurrentLineNumber, _TOO_DEEP)

    def pass_end(_: str) -> None:
        if stack.pop() is not stack[-1]:
            parser.StartElementHandler, parser.EndElementHandler = start, end

    def refuse(name: str, *_: object) -> NoReturn:
        why = f"the XML entity {name!r} is not expanded; write its text in its place"
        raise source.error_in(parser.CurrentLineNumber, why)

    def check_references() -> bool:  # with an outside DTD, expat would drop them from attributes
        found = _ENTITY.search(source.data.replace(b"\0", b""))
        parser.NotStandaloneHandler = None
        return not found or refuse(found[0][1:-1].decode(errors="replace"))

    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.NotStandaloneHandler = texts.append, check_references
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(source.data, True)
    except FormatError:
        raise
    except expat.ExpatError as error:
        why = f"this is not XML in its declared encoding: {expat.ErrorString(error.code)}"
        raise source.error_in(error.lineno, why) from None
    except (LookupError, ValueError) as error:
        raise source.error_in(1, f"the declared encoding cannot be read: {error}") from None
    (top,) = stack[0].children
    if top.tag != root:
        raise top.error(f"expected a <{root}> document, and found <{top.tag}>")
    return top


def escaped(text: str) -> str:
    """Write text for an element or an attribute."""
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return text.replace(">", "&gt;").replace('"', "&quot;")
