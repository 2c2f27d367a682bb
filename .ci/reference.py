"""Write the API reference in docs/reference from the docstrings."""

import argparse
import functools
import inspect
import pkgutil
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import factorlab as fl

FOLDER = Path(__file__).parent.parent / "docs" / "reference"

# The pages of `fl` itself, by the subpackages that define its names.
TOPICS = {
    "factors": ("algebra", "planning"),
    "cpds": ("cpds",),
    "models": ("models", "io"),
    "inference": ("inference",),
    "learning": ("learning",),
    "errors": ("errors",),
}
MODULES = ("semirings", "structure", "zoo", "plot", "testing")
# Users get these back or inherit from them, and never construct them.
RESULTS = """
    :Posterior :BatchPosterior :Explanation
    .inference.approximate.base:ApproximatePosterior
    .inference.approximate.base:ApproximateBatch
    .inference.approximate.propagation:ApproximateExplanation
    :SequencePosterior
    .inference.sequences.results:SequenceBatch
    .inference.sequences.stream:Stream
    .inference.sequences.stream:StepPosterior
    .inference.tracking.base:TrackedPosterior
    .inference.tracking.particles:ParticlePosterior
    :Mixture :Plan :Fit :Strategy
    .inference.sensitivity:Sensitivity
    .structure:GraphPosterior
    .shown:Shown
"""
# These are not public, but the docstrings of their page refer to them for options.
CITED = {
    "structure": [
        ".learning.structure.space:Space",
        ".learning.structure.rules:Rules",
        ".learning.structure.dataset:read",
    ]
}
# Members that only other layers call. Those named solve_... are in docs/extending.md.
INTERNAL = re.compile(
    r"solve(_\w+)?|on|believe|parts|prepare|refuse|warn|beside|iterate|sweep|pinned|possible"
    r"|layout|lattice|core|target|rules_out|solver|group|solution|snapshot|encode|distinct|passes"
    r"|require_possible|nodes|chance_nodes|add_variable|bind|named|with_noise|of_distributions"
    r"|independent_causes|pseudo_counts|lift|as_cases|align|has_exact_rows|has_negative"
    r"|spread|report|replace"
)

Page = dict[str, Any]  # objects or bare docstrings, by the name that users write


def find(place: str) -> Any:
    """Import an object by its place within the package."""
    return pkgutil.resolve_name(f"factorlab{place}")


def collect() -> dict[str, Page]:
    """Sort the public objects into pages."""
    results = [find(place) for place in RESULTS.split()]
    pages: dict[str, Page] = {topic: {} for topic in TOPICS}
    for name in sorted(fl.__all__, key=str.lower):
        item = getattr(fl, name)
        if name not in MODULES and item not in results:
            home = item.__module__.split(".")[1]
            [topic] = [topic for topic, homes in TOPICS.items() if home in homes]
            pages[topic][f"fl.{name}"] = item
    pages["results"] = {item.__name__: item for item in results}
    for topic in MODULES:
        module = getattr(fl, topic)
        items = {f"fl.{topic}.{name}": getattr(module, name) for name in module.__all__}
        pages[topic] = {name: item for name, item in items.items() if item not in results}
        for place in CITED.get(topic, ()):
            pages[topic][place.partition(":")[2]] = find(place).__doc__
    return pages


def signature(function: Any) -> str:
    """Write the parameters with their defaults, and without types."""

    class Brief(str):
        __repr__ = str.__str__

    def brief(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty:
            text = f"{default:g}" if isinstance(default, float) else repr(default)
            default = Brief(getattr(default, "__name__", text if len(text) < 30 else "..."))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([brief(p) for p in parameters if p.name != "self"]))


def prose(text: str) -> str:
    """Put text on one line, where Markdown takes nothing outside code for markup."""
    parts = " ".join(text.replace("``", "`").split()).split("`")
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def paragraphs(text: str) -> list[str]:
    """Convert free text. Tables and examples stay as they are laid out, and lists stay lists."""
    blocks = []
    for block in filter(None, re.split(r"\n\n+", text.strip("\n"))):
        if block.startswith((">>>", "==", " ")):
            blocks.append(f"```text\n{textwrap.dedent(block)}\n```")
        else:
            blocks.append("\n".join(map(prose, re.split(r"\n(?=- )", block))))
    return blocks


def describe(item: Any) -> list[str]:
    """Convert a NumPy-style docstring to blocks of Markdown."""
    text = inspect.cleandoc(item) if isinstance(item, str) else inspect.getdoc(item) or ""
    text, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", text.replace("::\n", ":\n"), flags=re.M)
    blocks, entries = paragraphs(text), []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Notes", "Examples"):
            blocks += paragraphs(body)
            continue
        for entry in re.split(r"\n+(?=\S)", body.strip()):
            head, _, meaning = entry.partition("\n")
            name, _, kind = head.partition(" : ")
            if title in ("Parameters", "Attributes"):
                dot = "." if title == "Attributes" else ""
                head = ", ".join(f"`{dot}{each}`" for each in name.split(", "))
                head += f" ({kind})" if kind else ""
            else:
                head = f"{title} {head}"
            entries.append(f"- {prose(head)}" + (f": {prose(meaning)}" if meaning.strip() else ""))
    return [*blocks, "\n".join(entries)] if entries else blocks


def members(cls: type, documented: set[type]) -> dict[str, Any]:
    """Find the methods and properties that no documented base class has."""
    bases = [base for base in cls.__mro__[1:] if base in documented]
    found: dict[str, Any] = {}
    for owner in cls.__mro__:
        if owner.__module__.startswith("factorlab") and not any(owner in b.__mro__ for b in bases):
            found |= {name: getattr(cls, name, None) for name in vars(owner) if name not in found}
    kinds = (property, functools.cached_property)
    return {
        name: member
        for name, member in found.items()
        if (inspect.isroutine(member) or isinstance(member, kinds))
        and not (name.startswith("_") or INTERNAL.fullmatch(name))
        and not any(hasattr(base, name) for base in bases)
        and not (name == "graph" and fl.Engine in bases)
    }


def entry(name: str, item: Any, documented: set[type]) -> list[str]:
    """Write the section of one public name."""
    blocks = [f"## {name.rpartition('.')[2]}"]
    if isinstance(item, str):
        return [*blocks, "Not public; the functions above pass options on to it.", *describe(item)]
    if not inspect.isclass(item):
        return [*blocks, f"`{name}{signature(item)}`", *describe(item)]
    heading = []
    if name.startswith("fl.") and not issubclass(item, Exception):
        called = signature(item.__init__) if inspect.isfunction(item.__init__) else "()"
        heading.append(f"`{name}{called}`")
    bases = [base for base in item.__mro__[1:] if base in documented]
    if bases and bases[0].__name__ != "Shown":
        heading.append(f"Extends `{bases[0].__name__}`.")
    blocks += [*heading, *describe(item)]
    for key, member in members(item, documented).items():
        called = signature(member) if callable(member) else ""
        summary, *rest = describe(member) or [""]
        blocks += [f"**`.{key}{called}`** {summary}".strip(), *rest]
    return blocks


def write() -> dict[Path, str]:
    """Return the text of every file."""
    pages = collect()
    documented = {
        item for page in pages.values() for item in page.values() if inspect.isclass(item)
    }
    files, rows = {}, []
    for topic, page in pages.items():
        blocks, links = [f"# Reference: {topic}"], []
        if topic in MODULES:
            home = fl.algebra.semirings if topic == "semirings" else getattr(fl, topic)
            blocks += describe(home)
        for name, item in page.items():
            short = name.rpartition(".")[2]
            if isinstance(item, fl.Semiring):  # the module's table describes these
                links.append(f"[{short}]({topic}.md)")
            else:
                blocks += entry(name, item, documented)
                links.append(f"[{short}]({topic}.md#{short.lower()})")
        files[f"{topic}.md"] = blocks
        label = f"`fl.{topic}`" if topic in MODULES else topic.capitalize()
        rows.append(f"| [{label}]({topic}.md) | {', '.join(links)} |")
    files["README.md"] = [
        "# API reference",
        "After `import factorlab as fl`. `python .ci/reference.py` builds these pages from the "
        "docstrings.",
        "\n".join(["| Page | Names |", "|---|---|", *rows]),
    ]
    return {FOLDER / name: "\n\n".join(blocks) + "\n" for name, blocks in files.items()}


def main() -> None:
    """Store the pages, or check those that are stored."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    check = parser.parse_args().check
    pages = write()
    stored = {path: path.read_text("utf-8") for path in FOLDER.glob("*.md")}
    stale = sorted(path for path in pages | stored if pages.get(path) != stored.get(path))
    if check and stale:
        sys.exit(f"stale: {', '.join(path.name for path in stale)}; run python .ci/reference.py")
    FOLDER.mkdir(exist_ok=True)
    for path in stale:
        if path in pages:
            path.write_text(pages[path], "utf-8")
        else:
            path.unlink()


if __name__ == "__main__":
    main()
