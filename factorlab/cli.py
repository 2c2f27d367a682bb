"""The ``factorlab`` command."""

import argparse
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import factorlab as fl
from factorlab.algebra.variable import look_up
from factorlab.aliases import Label
from factorlab.inference.results import to_frame
from factorlab.io import FORMATS, format_of, read_data, save
from factorlab.io.source import extension
from factorlab.io.target import write_atomically
from factorlab.models.model import Model
from factorlab.planning.limits import MAX_FLOPS

if TYPE_CHECKING:
    import pandas as pd

BUNDLED = {"asia": fl.zoo.asia, "sprinkler": fl.zoo.sprinkler}


def _path(text: str) -> str:
    if not text:  # as from an unset variable of the shell
        raise argparse.ArgumentTypeError("the file's name is empty")
    return text


_FILE: dict[str, Any] = {"metavar": "FILE", "type": _path}
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.replace("required: model", "required: model, before any -e or -v")
        self.exit(2, f"factorlab: {_printable(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="factorlab", description="Query, fit, sample and convert models.")
    parser.add_argument("--version", action="version", version=fl.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Callable[[argparse.Namespace], str], purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__[1:], help=purpose, description=purpose)
        kinds = f"{', '.join(FORMATS)}, gzipped or not; or {' or '.join(BUNDLED)}"
        added.add_argument("model", help=kinds)
        added.set_defaults(run=run)
        return added

    query = command(_query, "print marginals, the best assignment or the plan")
    add = query.add_argument
    add("-e", "--evidence", metavar="NAME=STATE", help="observed states or values", **_MANY)
    add("--evidence-file", help="a UAI evidence file", **_FILE)
    add("--case", type=int, metavar="N", help="which case of the evidence file, from 0")
    add("-v", "--variables", metavar="NAME", help="only these; --mpe sums the rest out", **_MANY)
    mode = query.add_mutually_exclusive_group()
    mode.add_argument("--mpe", action="store_true", help="print the most probable assignment")
    mode.add_argument("--plan", action="store_true", help="print the plan without running it")
    mode.add_argument("--data", help="answer each row of a table, as CSV", **_FILE)
    add("--json", action="store_true", help="print JSON, as for an output named .json")
    add("-o", "--output", help="write here, and print nothing", **_FILE)
    add("--memory-limit", type=_size, metavar="SIZE", help="in bytes, or such as 500M or 2G")
    add("--max-flops", type=float, default=MAX_FLOPS, metavar="N", help="most multiply-adds")
    add("--executor", choices=["auto", "array", "compiled"], default="auto")
    _add_table_options(query)

    convert = command(_convert, "write a model in another format")
    convert.add_argument("target", metavar="out", help="its extension gives the format")

    fit = command(_fit, "fit a model's parameters to a table")
    add = fit.add_argument
    add("data", nargs="+", help="tables; for a DBN, each is a sequence")
    add("-o", "--output", dest="target", metavar="OUT", required=True, help="the fitted model")
    prior = fit.add_mutually_exclusive_group()
    prior.add_argument("--dirichlet", type=float, metavar="COUNT", help="add this to every count")
    prior.add_argument("--bdeu", type=float, metavar="ESS", help="spread this over each table")
    add("--fixed", metavar="NAME", help="nodes to leave as they are", **_MANY)
    add("--init", choices=["model", "data"], default="model", help="where EM starts")
    add("--max-iter", type=_count, default=100, metavar="N")
    add("--tol", type=float, default=1e-6)
    add("--restarts", type=_count, default=1, metavar="N")
    add("--seed", type=_count)
    _add_table_options(fit)

    sample = command(_sample, "draw cases, or the steps of one sequence, as CSV")
    add = sample.add_argument
    add("-n", type=_count, default=1000, help="how many; by default 1000")
    add("--inputs", help="a table of the model's inputs", **_FILE)
    add("--seed", type=_count)
    add("-o", "--output", help="write here, and print nothing", **_FILE)
    _add_table_options(sample)
    return parser


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table").add_argument
    add("--names", nargs="+", metavar="NAME", help="the columns, if there is no header")
    add("--skip", type=_count, metavar="N", help="the number of lines above the table")
    add("--sep", type=lambda text: text.replace("\\t", "\t"), help="the separator")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark")
    add("--missing", nargs="+", metavar="TEXT", help="what marks a missing cell")
    add("--keep-empty", action=argparse.BooleanOptionalAction, help="take empty rows as cases")
    add("--encoding", default="utf-8-sig", help="by default UTF-8")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = (parser := _parser()).parse_args(arguments)
    if getattr(options, "case", None) is not None and not options.evidence_file:
        parser.error("--case needs --evidence-file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_: _complain(f"warning: {message}")
            text = options.run(options)
        if output := getattr(options, "output", None):
            write_atomically(output, text.encode(errors="backslashreplace"))
        else:
            _show(text)
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (fl.Error, OSError) as error:
        path = getattr(error, "filename", None)
        _complain(f"{path}: {getattr(error, 'strerror', error)}" if path else str(error))
        return 1
    return 0


def _show(text: str) -> None:
    """Print for a terminal, or else as UTF-8, whatever the locale."""
    if sys.stdout.isatty():
        text = "\n".join(map(_printable, text.split("\n")))
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text, end="", flush=True)


def _complain(message: str) -> None:
    message = re.sub(r"\b(names|skip|sep|decimal|missing|inputs)=", r"--\1 ", message)
    print(
        f"factorlab: {_printable(message.replace('keep_empty', '--keep-empty'))}", file=sys.stderr
    )


def _model(options: argparse.Namespace, *methods: str) -> Any:
    """Load the model, which must have one of `methods` if any are given."""
    model = BUNDLED[options.model]() if options.model in BUNDLED else fl.load(options.model)
    if methods and not any(hasattr(model, method) for method in methods):
        raise fl.ModelError(f"{options.command} does not take this {type(model).__name__}")
    return model


def _read(options: argparse.Namespace, path: str, model: Any) -> "pd.DataFrame":
    keys = ("names", "skip", "sep", "decimal", "missing", "keep_empty", "encoding")
    return read_data(path, model, **{key: getattr(options, key) for key in keys})


def _csv(options: argparse.Namespace, frame: "pd.DataFrame") -> str:
    from factorlab.io.tables.writing import to_csv

    return to_csv(frame, "\t" if extension(options.output or "") == ".tsv" else ",")


def _convert(options: argparse.Namespace) -> str:
    format_of(options.target)
    save(_model(options), options.target)
    return ""


def _fit(options: argparse.Namespace) -> str:
    from factorlab.cpds.priors import BDeu, Dirichlet
    from factorlab.learning import fitting

    format_of(options.target)
    model = _model(options, "variables")
    tables = [_read(options, path, model) for path in options.data]
    prior: Any = None if options.bdeu is None else BDeu(options.bdeu)
    prior = prior if options.dirichlet is None else Dirichlet(options.dirichlet)
    keys = ("fixed", "init", "max_iter", "tol", "restarts", "seed")
    settings = {key: getattr(options, key) for key in keys}
    fit = fitting.fit(model, tables if len(tables) > 1 else tables[0], prior=prior, **settings)
    save(fit.model, options.target)
    return (
        f"rows: {sum(map(len, tables))}\nlog likelihood: {fit.log_likelihood:.10g}\n"
        f"converged: {'yes' if fit.converged else 'no'}\n"
    )


def _sample(options: argparse.Namespace) -> str:
    model = _model(options, "sample", "factors")
    if not hasattr(model, "sample"):
        if options.inputs:
            raise fl.ModelError(f"sample takes no inputs for a {type(model).__name__}")
        return _csv(options, fl.infer(model).sample(options.n, seed=options.seed))
    inputs = _read(options, options.inputs, model) if options.inputs else None
    return _csv(options, model.sample(options.n, inputs, options.seed))


def _query(options: argparse.Namespace) -> str:
    model = _model(options, "factors", *["slices"] * bool(options.data))
    evidence, names = _evidence(model, options), list(dict.fromkeys(options.variables))
    look_up(names, model.variables)
    limits = {"memory_limit": options.memory_limit, "max_flops": options.max_flops}
    options.json |= extension(options.output or "") == ".json"
    if not options.data:
        result, text = _one_case(options, model, evidence, names, limits)
        return (json.dumps(result, indent=2, default=str) if options.json else text) + "\n"

    data = _read(options, options.data, model)
    for name, given in evidence.items():
        if data.columns.isin([name, *model.variables[name].columns]).any():
            raise fl.EvidenceError(f"{name!r} is given both as evidence and in the data")
        variable = model.variables[name]
        cells = [given] if variable.discrete else given
        for column, cell in zip(variable.columns, cells, strict=True):
            data[column] = [cell] * len(data)
    if isinstance(model, fl.DBN):  # the rows are the steps of one sequence
        posterior: Any = fl.ForwardBackward(model, executor=options.executor, **limits).smooth(data)
    else:
        posterior = fl.JunctionTree(model, executor=options.executor, **limits).infer_batch(data)
    marginals = {name: posterior.marginal(name) for name in names} or posterior.marginals()
    frame = to_frame(marginals, data.index)
    frame.columns = ["=".join(map(str, pair)) for pair in frame.columns]
    frame["log_evidence"] = posterior.log_evidence
    if not options.json:
        return _csv(options, frame)
    rows = frame.astype(object).where(np.isfinite(frame), None).to_dict("records")
    return json.dumps(rows, indent=2) + "\n"


def _one_case(
    options: argparse.Namespace,
    model: Model,
    evidence: dict[str, Any],
    names: list[str],
    limits: dict[str, Any],
) -> tuple[dict[str, Any], str]:
    """Answer a query, for JSON and as text."""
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
    marginals = {name: _summary(factor) for name, factor in factors.items()}
    lines = [("variable", "state", "probability")]
    for name, marginal in marginals.items():
        lines += [(name, str(state), f"{p:.6g}") for state, p in marginal.items()]
    text = _table(lines, f"log evidence: {round(posterior.log_evidence, 12) + 0.0:.10g}")
    if posterior.log_evidence == -np.inf:  # with nothing left to ask for, the engine does not mind
        raise fl.ImpossibleEvidence("the evidence has probability zero")
    return {"log_evidence": posterior.log_evidence, "marginals": marginals}, text


def _summary(marginal: fl.Factor) -> dict[str, float]:
    """Return each state's probability, or each component's mean and standard deviation."""
    (variable,) = marginal.variables
    if variable.discrete:
        return dict(zip(map(str, variable.states), marginal.values.tolist(), strict=True))
    places = [column.removeprefix(variable.name) for column in variable.columns]
    moments = {"mean": marginal.mean.tolist(), "sd": np.sqrt(marginal.cov.diagonal()).tolist()}
    return {what + at: x[i] for i, at in enumerate(places) for what, x in moments.items()}


def _evidence(model: Model, options: argparse.Namespace) -> dict[str, Any]:
    pairs: list[tuple[str, Label]] = []
    if options.evidence_file:
        pairs += fl.load_evidence(options.evidence_file, options.case).items()
    for item in options.evidence:
        # A name or a state, such as ">=7.5", may itself hold the sign.
        splits = [(item[:i].strip(), item[i + 1 :]) for i, sign in enumerate(item) if sign == "="]
        if not splits:
            raise fl.EvidenceError(f"evidence is written Name=state, not {item!r}")
        pairs.append(next((pair for pair in splits if pair[0] in model.variables), splits[0]))
    evidence: dict[str, Any] = {}
    for name, given in pairs:
        (variable,) = look_up([name], model.variables)
        if variable.discrete:
            label: Any = variable.states[variable.index(given)]
        else:
            label = variable.value(str(given).split(",") if "," in str(given) else given)
        if evidence.setdefault(name, label) != label:
            raise fl.EvidenceError(f"{name!r} is given as both {evidence[name]!r} and {label!r}")
    return evidence


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,30}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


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
