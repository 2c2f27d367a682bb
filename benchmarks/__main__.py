import argparse
import importlib.metadata
import os
import pkgutil
import platform
import time

import benchmarks
import factorlab as fl
from benchmarks import networks

modules = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
JOBS = {
    job.__name__: job
    for name in modules
    for job in getattr(importlib.import_module(f"benchmarks.{name}"), "JOBS", ())
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; default all")
parser.add_argument("--networks", nargs="+", default=networks.TINY + networks.LARGER)
options = parser.parse_args()
if unknown := set(options.jobs) - set(JOBS):
    parser.error(f"unknown jobs: {', '.join(sorted(unknown))}")

versions = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "numba", "pyagrum")]
print(f"Python {platform.python_version()}, {', '.join(versions)}; {os.cpu_count()} cores")

# A second of ordinary queries, after which the compiled code has taken over by itself.
deadline = time.perf_counter() + 1
while time.perf_counter() < deadline:
    fl.infer(fl.zoo.asia()).marginals()
for name in options.jobs or JOBS:
    JOBS[name](options.networks)
