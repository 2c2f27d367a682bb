"""XMLBIF 0.2 and 0.3, as JavaBayes, Weka, aGrUM and pgmpy write them."""

import re
from typing import Any

from factorlab.errors import FormatError
from factorlab.io.export import export, joined
from factorlab.io.markup import DECLARATION, Element, escaped, parse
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
    root = parse(source, "bif", _LEAVES)
    root.only({"network"})
    body, network = root.one("network"), Network(source, source.error_in)
    body.only({"name", "property", "variable", "definition", "probability"})
    for element in body.all("variable"):
        _declare(network, element)
    for element in body.all("definition", "probability"):
        _define(network, element)
    return network.build("<DEFINITION>")


def _declare(network: Network, element: Element) -> None:
    element.only({"name", "type", "outcome", "value", "property"})
    name = element.one("name").text.strip()
    kinds = [text for key, text in element.attributes.items() if key.lower() == "type"]
    kind = " ".join(kinds or element.words("type")) or "nature"
    if kind.lower() not in _KINDS:
        raise element.error(f"{name!r} has the type {kind!r}, which is not supported")
    states = [outcome.text.strip() for outcome in element.all("outcome", "value")]
    notes = [x.text.removeprefix(_NOTE) for x in element.all("property") if _NOTE in x.text]
    network.declare(name, states, element.line, _KINDS[kind.lower()], "".join(notes))


def _define(network: Network, element: Element) -> None:
    element.only({"for", "given", "table", "property"})
    keys = [part.text.strip() for part in (element.one("for"), *element.all("given"))]
    scope = network.scope(keys, element.line)
    if network.kinds[scope[0].name] == "decision":  # a table would be a policy to start from
        network.define_node(scope, None, element.line)
        return
    table = element.one("table")
    cells, k = table.numbers(), scope[0].size
    if element.tag == "definition" or len(cells) % k:
        network.define_table(scope, cells, element.line, table.word_error)
    else:  # in version 0.2 the child is slowest
        cells = cells.reshape(k, -1).T.ravel()
        network.define_table(scope, cells, element.line, lambda i, x: table.word_error(i // k, x))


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
