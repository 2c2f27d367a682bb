"""The XDSL format of GeNIe and SMILE."""

import collections
import itertools
import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.deterministic import Deterministic
from factorlab.cpds.noisy_max import NoisyMax
from factorlab.cpds.tabular import first_bad_row, normalize_rows
from factorlab.errors import listing
from factorlab.io.export import Entry, export, keys_for
from factorlab.io.markup import DECLARATION, Document, escaped, text_of
from factorlab.io.network import ROUNDING, Network, ranges
from factorlab.io.source import Source
from factorlab.io.target import spell
from factorlab.models.model import Node

_PARAMETERS = {
    "cpt": ["probabilities"],
    "deterministic": ["resultingstates"],
    "noisymax": ["strengths", "parameters"],
    "decision": [],
    "utility": ["utilities"],
    "mau": ["weights"],
}
_COMMON = ["state", "parents", "property", "intervals", "pointvalues"]
_LEAVES = {"parents", *itertools.chain.from_iterable(_PARAMETERS.values())}
_LOOK = (
    '<interior color="ffffff" /><outline color="000000" />'
    '<font color="000000" name="Arial" size="8" />'
)
_KEY = re.compile(r"\S+")


def read(source: Source) -> Any:
    """Parse an XDSL file. Nodes go by their ids."""
    xml = Document(source, "smile", _LEAVES)
    root, network = xml.root, Network(source, xml.error)
    xml.admit(root, {"nodes", "extensions", "properties", "cases", "observationcost"})
    body = xml.one(root, "nodes")
    xml.admit(body, _PARAMETERS)
    for element in body:
        xml.admit(element, [*_COMMON, *_PARAMETERS[element.tag]])
        if "dynamic" in element.attrib:
            raise xml.error(id(element), f"the dynamic node {_key(element)!r} is not supported")
        if element.tag != "mau":
            _declare(xml, network, element)
    weights = _utility_weights(xml, body)
    for element in body:
        if element.tag != "mau":
            _define(xml, network, element, weights)
    return network.build()


def _key(element: Element) -> str:
    return element.get("id", "")


def _declare(xml: Document, network: Network, element: Element) -> None:
    states = [state.get("id", "") for state in element.findall("state")]
    if not any(states):
        given = ranges(xml.words(element, "intervals")) or xml.words(element, "pointvalues")
        states = given if len(given) == len(states) else states
    notes = [text_of(x) for x in element.findall("property") if _key(x) == "factorlab"]
    kind = element.tag if element.tag in ("decision", "utility") else "chance"
    network.declare(_key(element), states, id(element), kind, "".join(notes))


def _define(xml: Document, network: Network, element: Element, weights: dict[str, float]) -> None:
    at = id(element)
    scope = network.scope([_key(element), *xml.words(element, "parents")], at)
    if element.tag == "decision":
        network.define_node(scope, None, at)
    elif element.tag == "noisymax":
        network.define_node(scope, _noisy_max(xml, element, scope), at)
    elif element.tag == "deterministic":
        network.define_node(scope, _deterministic(xml, network, element, scope), at)
    else:
        table = xml.one(element, _PARAMETERS[element.tag][0])
        cells = xml.numbers(table)
        if _key(element) in weights:
            with np.errstate(over="ignore", invalid="ignore"):  # the diagram refuses an overflow
                cells = cells * weights[_key(element)]
        network.define_table(scope, cells, at, xml.by_word(table))


def _utility_weights(xml: Document, body: Element) -> dict[str, float]:
    """Return what each utility under a MAU node counts in the total. MAU nodes are not kept."""
    weights: dict[str, float] = collections.defaultdict(float)
    if not body.findall("mau"):
        return weights
    places = {_key(element): i for i, element in enumerate(body)}
    if len(places) < len(body):
        raise xml.error(id(body), "a MAU node has the id of another node")
    for element in reversed(body.findall("mau")):
        key, parents, given = (
            _key(element),
            xml.words(element, "parents"),
            xml.one(element, "weights"),
        )
        for parent in parents:
            place = places.get(parent, len(places))
            if place >= places[key] or body[place].tag not in ("utility", "mau"):
                raise xml.error(
                    id(element),
                    f"the MAU node {key!r} is supported only over earlier utility and MAU nodes, "
                    f"unlike {parent!r}",
                )
        numbers = xml.numbers(given).tolist()
        if len(numbers) != len(parents):
            raise xml.error(id(given), f"{key!r} needs {len(parents)} weights, not {len(numbers)}")
        for parent, number in zip(parents, numbers, strict=True):
            weights[parent] += weights.get(key, 1.0) * number
    return weights


def _deterministic(
    xml: Document, network: Network, element: Element, scope: list[Variable]
) -> Deterministic:
    (child, *parents), given = scope, xml.one(element, "resultingstates")
    results, rows = text_of(given).split(), network.cells(scope, id(element)) // child.size
    if len(results) != rows:
        raise xml.error(
            id(given), f"{child.name!r} needs {rows} resulting states, not {len(results)}"
        )
    if unknown := set(results).difference(child.states):
        states = listing(child.states)
        raise xml.error(
            id(given), f"{min(unknown)!r} is none of the states of {child.name!r}: {states}"
        )
    cases = itertools.product(*(parent.states for parent in parents))
    return Deterministic(dict(zip(cases, results, strict=True)))


def _noisy_max(xml: Document, element: Element, scope: list[Variable]) -> NoisyMax:
    """Read rows that come, for each parent, in the order of its strengths; then the leak."""
    (child, *parents), given = scope, xml.one(element, "parameters")
    strengths, numbers = xml.words(element, "strengths"), xml.numbers(given)
    starts = list(itertools.accumulate([parent.size for parent in parents], initial=0))
    if (len(strengths), len(numbers)) != (starts[-1], size := (starts[-1] + 1) * child.size):
        raise xml.error(
            id(element),
            f"{child.name!r} needs {starts[-1]} strengths and {size} parameters, "
            f"not {len(strengths)} and {len(numbers)}",
        )
    rows = numbers.reshape(-1, child.size)
    if problem := first_bad_row(rows, ROUNDING):
        raise xml.by_word(given)(problem[0] * child.size, f"a row of {child.name!r} {problem[1]}")
    rows, effects = normalize_rows(rows), []
    for parent, (start, stop) in zip(parents, itertools.pairwise(starts), strict=True):
        row_of = {word: row for row, word in enumerate(strengths[start:stop], start)}
        if row_of.keys() != set(map(str, range(parent.size))):
            raise xml.error(
                id(element),
                f"the strengths of {child.name!r} must number each state of {parent.name!r} once",
            )
        effects.append(rows[[row_of[str(state)] for state in range(parent.size)]])
    return NoisyMax(effects, rows[-1], descending=True)


def write(model: Any) -> str:
    """Write a Bayesian network or an influence diagram."""
    nodes = export(model, "XDSL", decisions=True, own=_is_noisy_max)
    keys = keys_for((node.name for node in nodes), _KEY)
    ids = {name: escaped(key) for name, key in keys.items()}
    lines = [DECLARATION, '<smile version="1.0" id="Network1" numsamples="10000">', "  <nodes>"]
    for node in nodes:
        tag, parameters = _parameters(node, bool(model.ties))
        parts = {"parents": " ".join(map(ids.__getitem__, node.parents))}
        parts |= zip(_PARAMETERS[tag], parameters, strict=True)
        lines.append(f'    <{tag} id="{ids[node.name]}">')
        lines += [f'      <state id="{escaped(state)}" />' for state in node.states]
        lines += [f"      <{part}>{text}</{part}>" for part, text in parts.items() if text]
        if note := node.note(keys[node.name]):
            lines.append(f'      <property id="factorlab">{escaped(note)}</property>')
        lines.append(f"    </{tag}>")
    lines += ["  </nodes>", "  <extensions>", '    <genie version="1.0" name="Network1">']
    for place, (name, key) in enumerate(ids.items()):  # aGrUM needs this section
        x, y = 20 + 150 * (place % 10), 20 + 80 * (place // 10)
        lines.append(
            f'      <node id="{key}"><name>{escaped(name)}</name>{_LOOK}'
            f"<position>{x} {y} {x + 120} {y + 40}</position></node>"
        )
    return "\n".join([*lines, "    </genie>", "  </extensions>", "</smile>", ""])


def _idle(effect: Array) -> Array:
    """List the states of a parent that leave the child in its last state."""
    return np.flatnonzero(~effect[:, :-1].any(1))


def _is_noisy_max(node: Node) -> bool:
    """Say whether SMILE's noisy-MAX holds the node: worst state first, and each parent can rest."""
    cpd = node.cpd
    return type(cpd) is NoisyMax and cpd.descending and all(len(_idle(e)) for e in cpd.effects)


def _parameters(entry: Entry, ties: bool) -> tuple[str, list[str]]:
    """Return a node's tag, and the text of each of its `_PARAMETERS`."""
    if entry.node is None:
        return entry.kind, [" ".join(entry.words)] * (entry.kind == "utility")
    cpd = entry.node.cpd
    if isinstance(cpd, NoisyMax) and not entry.words:
        orders = [sorted(range(len(e)), key=int(_idle(e)[-1]).__eq__) for e in cpd.effects]
        rows = [effect[order] for effect, order in zip(cpd.effects, orders, strict=True)]
        strengths = map(str, itertools.chain.from_iterable(orders))
        return "noisymax", [" ".join(strengths), " ".join(spell(np.vstack([*rows, cpd.leak])))]
    plain = isinstance(cpd, Deterministic) and all(map(_KEY.fullmatch, entry.states))
    if plain and not ties and set(entry.words) <= {"0.0", "1.0"}:  # ties share numbers, not labels
        chosen = itertools.compress(itertools.cycle(entry.states), map("1.0".__eq__, entry.words))
        return "deterministic", [escaped(" ".join(chosen))]
    return "cpt", [" ".join(entry.words)]
