"""The circuit of a slice between two sets of messages: exact, or one table at a time."""

import functools
from collections.abc import Sequence

from factorlab.aliases import Scope
from factorlab.inference.tracking.circuit import BACKWARDS, FORWARDS, Circuit, Tape
from factorlab.planning.program import ONE

Powers = list[tuple[int, int]]  # slots, whose powers multiply up to a total


class Wiring:
    """A slice's circuit, and the tapes of its passes.

    Parameters
    ----------
    sizes : tuple of int
    tables : tuple of Scope
        In the order of the circuit's inputs.
    order : tuple of int
        The tables in the order of the model, each with its child last.
    before, after : tuple of Scope
        The clusters in the previous slice and in this one. A first slice does not read `before`.
    first : bool
    exact : bool
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        tables: tuple[Scope, ...],
        order: tuple[int, ...],
        before: tuple[Scope, ...],
        after: tuple[Scope, ...],
        first: bool,
        exact: bool,
    ) -> None:
        self._circuit = circuit = Circuit(sizes, [*tables, *before, *after])
        incoming = [] if first else [1 + len(tables) + i for i in range(len(before))]
        returning = [1 + len(tables) + len(before) + i for i in range(len(after))]
        slots = [*incoming, *_absorb(circuit, [1 + i for i in order]), *returning]
        if exact and slots:
            total, outsides = circuit.solve(slots)
            self._powers = [(total, 1)]
        else:
            self._powers, outsides = _propagate(circuit, slots)
        self._powers += [(circuit.contract((), slot), -1) for slot in incoming]
        self._outsides = dict(zip(slots, outsides, strict=True))
        self._messages = {FORWARDS: returning, BACKWARDS: incoming}
        #: The slots that hold each variable, the smallest first.
        self._holders: dict[int, list[int]] = {}
        for slot in sorted(slots, key=lambda slot: circuit.cells(circuit.scopes[slot])):
            for v in circuit.scopes[slot]:
                self._holders.setdefault(v, []).append(slot)
        singles = {(v,): holders[0] for v, holders in self._holders.items()}
        joints = {circuit.scopes[slot]: slot for slot in slots if len(circuit.scopes[slot]) > 1}
        self._beliefs = [
            {
                scope: circuit.contract(scope, x, self._outsides[x], True)
                for scope, x in some.items()
            }
            for some in ({}, singles, joints)
        ]
        self._sent = {
            direction: [
                circuit.contract(circuit.scopes[x], self._outsides[x], ONE, True) for x in sent
            ]
            for direction, sent in self._messages.items()
        }
        self.terms = circuit.terms()
        self._tapes: dict[tuple[int | None, int], Tape] = {}

    def holder(self, scope: Scope) -> Scope | None:
        """Return the scope of the smallest belief that has all of `scope`, if any has."""
        if len(scope) == 1:
            return scope
        scopes = (self._circuit.scopes[slot] for slot in self._holders[scope[0]])
        return next((other for other in scopes if set(scope) <= set(other)), None)

    def places(self, level: int) -> dict[Scope, slice]:
        """Say where the beliefs of a level lie: 0 has none, 1 single variables, 2 tables."""
        places, end = {}, 0
        for scope in self._beliefs[level]:
            places[scope] = slice(end, end := end + self._circuit.cells(scope))
        return places

    def tape(self, direction: int | None, level: int) -> Tape:
        """Return the tape that sends messages in `direction`, if any, and finds some beliefs."""
        if (direction, level) not in self._tapes:
            self._tapes[direction, level] = self._circuit.lower(
                [] if direction is None else self._sent[direction],
                list(self._beliefs[level].values()),
                self._powers if direction == FORWARDS else [],
            )
        return self._tapes[direction, level]


#: Fitting makes a new engine at each iteration, with the same structure.
wire = functools.lru_cache(4)(Wiring)


def _absorb(circuit: Circuit, slots: Sequence[int]) -> list[int]:
    """Multiply each table of several variables into any that has them all, which cuts a loop."""
    scopes, merged, hosts = circuit.scopes, dict[int, int](), dict[int, list[int]]()
    for slot in sorted(slots, key=lambda slot: -len(scopes[slot])):
        scope = scopes[slot]
        near = hosts.get(scope[0], ()) if len(scope) > 1 else ()
        if host := next((x for x in near if set(scope) <= set(scopes[x])), None):
            merged[host] = circuit.contract(scopes[host], merged[host], slot)
            continue
        merged[slot] = slot
        for v in scope:
            hosts.setdefault(v, []).append(slot)
    return [merged[slot] for slot in slots if slot in merged]


def _propagate(circuit: Circuit, slots: Sequence[int]) -> tuple[Powers, list[int]]:
    """Pass messages between tables and variables; return the Bethe total, and the outsides.

    Each table first predicts its child. The evidence is then collected and distributed along a
    spanning tree, so the result is exact if the slice has no loop.
    """
    scopes, heard = circuit.scopes, dict[int, dict[int, int]]()
    for slot in slots:
        for v in scopes[slot]:
            heard.setdefault(v, {})[slot] = slot if len(scopes[slot]) == 1 else ONE

    def cavity(v: int, without: int) -> int:
        return circuit.product((v,), [ONE if x == without else m for x, m in heard[v].items()])

    def solve(slot: int) -> tuple[int, list[int]]:
        cavities = [circuit.contract((v,), cavity(v, slot)) for v in scopes[slot]]
        return circuit.solve([slot, *cavities])

    def send(slot: int, targets: Sequence[int]) -> None:
        for v, message in zip(scopes[slot], solve(slot)[1][1:], strict=True):
            if v in targets:
                heard[v][slot] = circuit.contract((v,), message, ONE, True)

    joints = [slot for slot in slots if len(scopes[slot]) > 1]
    entries: dict[int, int] = {}  # for each table, the variable that the tree reaches it by
    reached: set[int] = set()
    for root in heard:
        queue = [root]
        for v in queue:  # it grows as we go
            for slot in () if v in reached else heard[v]:
                if slot not in entries and len(scopes[slot]) > 1:
                    entries[slot] = v
                    queue += scopes[slot]
            reached.add(v)
    for slot in joints:
        send(slot, scopes[slot][-1:])
    for slot, entry in reversed(entries.items()):
        send(slot, [entry])
    for slot, entry in entries.items():
        send(slot, [v for v in scopes[slot] if v != entry])

    solved = {slot: solve(slot) for slot in joints}
    powers = [(total, 1) for total, _ in solved.values()]
    for v, messages in heard.items():
        total = circuit.contract((), circuit.contract((v,), cavity(v, ONE)))
        powers.append((total, 1 - len(messages.keys() & solved.keys())))
    return powers, [solved[x][1][0] if x in solved else cavity(scopes[x][0], x) for x in slots]
