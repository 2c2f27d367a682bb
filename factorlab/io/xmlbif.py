"""XMLBIF 0.2 and 0.3, as JavaBayes, Weka, aGrUM and pgmpy write them."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from factorlab.errors import FormatError
from factorlab.io.export import export, joined
from factorlab.io.markup import DECLARATION, Document, escaped, text_of
from factorlab.io.network import Network
from factorlab.io.source import Source

_KINDS = {"nature": "chance", "decision": "decision", "utility": "utility"}
_KINDS |= {"chance": "chance", "discrete": "chance"}
_LEAVES = {"name", "type", "outcome", "value", "for", "given", "table"}
_NOTE = "factorlab = "
# JavaBayes' declaration and aGrUM's comments, neither of which is XML
_SLIPS = re.compile(rb"<(?:\?XML VERSION[^<>\n]*+|!- [^<\n]*-)>")


def read(source: Source) -> Any:
    """Parse an XMLBIF file."""
    source.data = _SLIPS.sub(b"", source.data)
    xml = Document(source, "bif", _LEAVES)
    xml.admit(xml.root, {"network"})
    body, network = xml.one(xml.root, "network"), Network(source, xml.error)
    xml.admit(body, {"name", "property", "variable", "definition", "probability"})
    for element in body.findall("variable"):
        _declare(xml, network, element)
    for element in body:
        if element.tag in ("definition", "probability"):
            _define(xml, network, element)
    return network.build("<DEFINITION>")


def _declare(xml: Document, network: Network, element: Element) -> None:
    xml.admit(element, {"name", "type", "outcome", "value", "property"})
    name = text_of(xml.one(element, "name"))
    kinds = [text for key, text in element.items() if key.lower() == "type"]
    kind = " ".join(kinds or xml.words(element, "type")) or "nature"
    if kind.lower() not in _KINDS:
        raise xml.error(id(element), f"{name!r} has the type {kind!r}, which is not supported")
    states = [text_of(part) for part in element if part.tag in ("outcome", "value")]
    notes = [x for x in map(text_of, element.findall("property")) if x.startswith(_NOTE)]
    network.declare(name, states, id(element), _KINDS[kind.lower()], "".join(notes))


def _define(xml: Document, network: Network, element: Element) -> None:
    xml.admit(element, {"for", "given", "table", "property"})
    keys, at = list(map(text_of, [xml.one(element, "for"), *element.findall("given")])), id(element)
    scope = network.scope(keys, at)
    if network.kinds[scope[0].name] == "decision":  # a table would be a policy to start from
        network.define_node(scope, None, at)
        return
    table = xml.one(element, "table")
    cells, error, k = xml.numbers(table), xml.by_word(table), scope[0].size
    if element.tag == "definition" or len(cells) % k:
        network.define_table(scope, cells, at, error)
    else:  # in version 0.2 the child is slowest
        cells = cells.reshape(k, -1).T.ravel()
        network.define_table(scope, cells, at, lambda i, why: error(i // k, why))


def write(model: Any) -> str:
    """Write a Bayesian network or an influence diagram in version 0.3."""
    nodes = export(model, "XMLBIF", decisions=True)
    lines = [DECLARATION, '<BIF VERSION="0.3">', "<NETWORK>", "<NAME>unknown</NAME>"]
    names = {node.name: escaped(node.name) for node in nodes}
    for node in nodes:
        if spaced := [text for text in (node.name, *node.states) if text != text.strip()]:
            raise FormatError(f"XMLBIF cannot hold the outer spaces of {spaced[0]!r}")
        kind = "nature" if node.kind == "chance" else node.kind
        lines.append(f'<VARIABLE TYPE="{kind}">\n  <NAME>{names[node.name]}</NAME>')
        outcomes = escaped("\0".join(node.states or "0")).replace("\0", "</OUTCOME>\n  <OUTCOME>")
        lines.append(f"  <OUTCOME>{outcomes}</OUTCOME>")
        note = _NOTE + escaped(node.note()) if node.tied_to else "position = (0, 0)"
        lines.append(f"  <PROPERTY>{note}</PROPERTY>\n</VARIABLE>")  # aGrUM needs a property
    for node in nodes:
        lines.append(f"<DEFINITION>\n  <FOR>{names[node.name]}</FOR>")
        lines += [f"  <GIVEN>{names[parent]}</GIVEN>" for parent in node.parents]
        if node.words:
            table = "\n    ".join(joined(node.words, len(node.states) or 1))
            lines.append(f"  <TABLE>{table}</TABLE>")
        lines.append("</DEFINITION>")
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])
