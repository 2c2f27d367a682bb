"""Diagrams in Graphviz's DOT language."""

from factorlab.display.diagram import Bar, Diagram, Node
from factorlab.display.svg import GREY, INK
from factorlab.display.words import percent, plain


def write(diagram: Diagram) -> str:
    """Write a diagram. Nodes go by their labels, or by numbers if those are not distinct."""
    names = [_quote(node.label) for node in diagram.nodes.values()]
    distinct = len(set(names)) == len(names)
    ids = dict(zip(diagram.nodes, names if distinct else range(len(names)), strict=True))
    kind, link = ("digraph", "->") if diagram.directed else ("graph", "--")
    lines = [
        f'node [style=filled, fontname=Helvetica, color="{GREY}", fontcolor="{INK}"]',
        f'edge [color="{GREY}"]',
        *(f"{ids[key]} [{_attributes(node)}]" for key, node in diagram.nodes.items()),
    ]
    for i, (caption, keys) in enumerate(diagram.slices):
        members = "; ".join(str(ids[key]) for key in keys)
        lines.append(f"subgraph cluster_{i} {{ label={_quote(caption)}; {members} }}")
    lines += [f"{ids[tail]} {link} {ids[head]}" for tail, head in diagram.edges]
    return "".join([f"{kind} {{\n", *(f"  {line};\n" for line in lines), "}\n"])


def _attributes(node: Node) -> str:
    if node.shape == "dot":
        return f'shape=square, label="", width=0.12, fillcolor="{GREY}"'
    rows = [f"{r.label}: {percent(r.share)}" if isinstance(r, Bar) else r.words for r in node.rows]
    label = _quote(node.label, *filter(None, [node.note]), *rows)
    return f'shape={node.shape}, label={label}, fillcolor="{node.fill}"'


def _quote(*lines: str) -> str:
    """Quote lines of text. In a label Graphviz reads both backslashes and HTML entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(plain(line, None).translate(escapes) for line in lines) + '"'
