"""The ``factorlab`` command."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import factorlab as fl
from factorlab.algebra.variable import look_up
from factorlab.aliases import Label
from factorlab.models.model import Model
from factorlab.planning.limits import MAX_FLOPS

BUNDLED = {"asia": fl.zoo.asia, "sprinkler": fl.zoo.sprinkler}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.replace("required: model", "required: model, before any -e or -v")
        self.exit(2, f"factorlab: {_printable(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="factorlab", description="Exact inference in graphical models.")
    parser.add_argument("--version", action="version", version=fl.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    query = commands.add_parser("query", help="print marginals, the best assignment or the plan")
    add = query.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("model", help=f"a .bif or .uai file, gzipped or not; or {' or '.join(BUNDLED)}")
    add("-e", "--evidence", metavar="NAME=STATE", help="observed states", **many)
    add("--evidence-file", metavar="FILE", help="a UAI evidence file")
    add("--case", type=int, metavar="N", help="which case of the evidence file, from 0")
    add("-v", "--variables", metavar="NAME", help="only these; --mpe sums the rest out", **many)
    mode = query.add_mutually_exclusive_group()
    mode.add_argument("--mpe", action="store_true", help="print the most probable assignment")
    mode.add_argument("--plan", action="store_true", help="print the plan without running it")
    add("--json", action="store_true", help="print JSON")
    add("--memory-limit", type=_size, metavar="SIZE", help="in bytes, or such as 500M or 2G")
    add("--max-flops", type=float, default=MAX_FLOPS, metavar="N", help="most multiply-adds")
    add("--executor", choices=["auto", "array", "compiled"], default="auto")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        result, text = _query(options)
        print(json.dumps(result, indent=2) if options.json else text, flush=True)
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (fl.Error, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        print(f"factorlab: {_printable(cause)}", file=sys.stderr)
        return 1
    return 0


def _query(options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Answer a query, for JSON and as text."""
    model = BUNDLED[options.model]() if options.model in BUNDLED else fl.load(options.model)
    evidence, names = _evidence(model, options), list(dict.fromkeys(options.variables))
    look_up(names, model.variables)
    limits = {"memory_limit": options.memory_limit, "max_flops": options.max_flops}
    if options.plan:
        plan = fl.plan(model, names, observed=list(evidence), **limits)
        fields = ("flops", "peak_bytes", "width", "slices")
        text = "\n".join(map(_printable, str(plan).split("\n")))
        return {field: getattr(plan, field) for field in fields}, text

    engine = fl.VariableElimination(model, executor=options.executor, **limits)
    if options.mpe:
        best = engine.marginal_map(names, evidence) if names else engine.mpe(evidence)
        rows = [(name, str(label)) for name, label in best.assignment.items()]
        text = _table([("variable", "state"), *rows], f"log probability: {best.log_prob:.10g}")
        return {"assignment": best.assignment, "log_prob": best.log_prob}, text

    posterior = engine.infer(evidence)
    factors = {name: posterior.marginal(name) for name in names} or posterior.marginals()
    marginals = {
        name: dict(zip(factor.variables[0].states, factor.values.tolist(), strict=True))
        for name, factor in factors.items()
    }
    lines = [("variable", "state", "probability")]
    for name, marginal in marginals.items():
        lines += [(name, str(state), f"{p:.6g}") for state, p in marginal.items()]
    text = _table(lines, f"log evidence: {round(posterior.log_evidence, 12) + 0.0:.10g}")
    return {"log_evidence": posterior.log_evidence, "marginals": marginals}, text


def _evidence(model: Model, options: argparse.Namespace) -> dict[str, Label]:
    pairs: list[tuple[str, Label]] = []
    if options.evidence_file:
        pairs += fl.load_evidence(options.evidence_file, options.case).items()
    for item in options.evidence:
        # A name or a state, such as ">=7.5", may itself hold the sign.
        splits = [(item[:i].strip(), item[i + 1 :]) for i, sign in enumerate(item) if sign == "="]
        if not splits:
            raise fl.EvidenceError(f"evidence is written Name=state, not {item!r}")
        pairs.append(next((pair for pair in splits if pair[0] in model.variables), splits[0]))
    evidence: dict[str, Label] = {}
    for name, given in pairs:
        (variable,) = look_up([name], model.variables)
        label = variable.states[variable.index(given)]
        if evidence.setdefault(name, label) != label:
            raise fl.EvidenceError(f"{name!r} is given as both {evidence[name]!r} and {label!r}")
    return evidence


def _size(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) *([kmgt]?)(?:i?b)?", text.lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 500M or 2G")
    return float(found[1]) * float(1024 ** " kmgt".index(found[2] or " "))


def _table(rows: Sequence[Sequence[str]], footer: str) -> str:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([*lines, "", footer])


def _printable(text: str) -> str:
    """Escape what a terminal would act on or cannot show, so that a label stays text."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
