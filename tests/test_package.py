"""Start-up, the cache of compiled code, and everything that the docs show."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

QUERY = "import sys, factorlab as fl; fl.JunctionTree(fl.zoo.asia()).infer().marginals(); "
EXTRAS = {"array_api_compat", "dask", "distributed", "jax", "torch"}


@contextlib.contextmanager
def skipping_absent_extras():
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"{error.name} is not installed")


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options)


def test_a_first_small_query_imports_nothing_heavy():
    loaded = python(QUERY + "print(*sys.modules)").split()
    heavy = {"numba", "pandas", "networkx", "scipy", "hypothesis", "tqdm", "matplotlib"}
    assert not (heavy | EXTRAS) & set(loaded)


def test_compiled_code_takes_over_by_itself():
    code = QUERY + "[fl.infer(fl.zoo.asia()).marginals() for _ in range(200)]; print(*sys.modules)"
    assert "factorlab.algebra.compiled.kernel" in python(code).split()


def test_compiled_code_is_cached_even_if_the_package_cannot_be_written(tmp_path):
    package = shutil.copytree(
        ROOT / "factorlab", tmp_path / "factorlab", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [path.parent for path in package.rglob("__init__.py")]:
        (folder / "__pycache__").touch()  # a file in the folder's place stops even root
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {
        "NUMBA_DEBUG_CACHE": "1",
        "XDG_CACHE_HOME": str(tmp_path),
        "HOME": str(tmp_path),
    }
    code = "import factorlab as fl; print(fl.einsum('i,i', [1, 2], [3, 4], executor='compiled'))"
    first, second = (python(code, cwd=tmp_path, env=environment) for _ in range(2))
    assert "data saved" in first
    assert "data saved" not in second
    assert second.count("data loaded") == first.count("data saved")
    assert second.endswith("11.0\n")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_code_in_the_docs_runs_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    with skipping_absent_extras():
        exec(code, {"__name__": "__main__"})
    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples_run(script, capsys):
    with skipping_absent_extras():
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_every_public_name_loads_and_is_documented():
    import factorlab as fl

    for module in (fl, fl.structure, fl.zoo, fl.plot, fl.testing):
        assert not [name for name in module.__all__ if not getattr(module, name).__doc__]
