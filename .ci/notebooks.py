"""Execute the notebooks, and fail on an error, a warning, or an object that cannot be shown."""

import argparse
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

FOLDER = Path(__file__).parent.parent / "notebooks"


def execute(path: Path, store: bool) -> list[str]:
    """Run one notebook in a new kernel, and return its problems."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{scratch}/kernel"}})
        options = {"timeout": 300, "record_timing": False, "coalesce_streams": True}
        try:
            NotebookClient(notebook, config=config, **options).execute(cwd=scratch)
        except CellExecutionError as error:
            return [str(error)]
    problems = []
    for cell in notebook.cells:
        for output in list(cell.get("outputs", ())):
            text = output.get("text") or "".join(output.get("data", {}).values())
            if "Warning: " in text or "It cannot be shown" in text:
                problems.append(text)
            if output.get("name") == "stderr":  # progress bars, which hold timings
                cell.outputs.remove(output)
    if store and not problems:
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)
    return problems


def main() -> int:
    """Run the notebooks that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")))
    parser.add_argument("--store", action="store_true", help="write the outputs into the files")
    options, failed = parser.parse_args(), False
    for path in options.paths:
        problems = execute(path, options.store)
        print(f"{path.name}: {'FAILED' if problems else 'ok'}", *problems, sep="\n", flush=True)
        failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
