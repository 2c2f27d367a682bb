import argparse
import importlib.metadata
import os
import platform
import time

import factorlab as fl
from benchmarks import discrete, gaussian, networks, qmr, scaling, sequences

JOBS = {
    job.__name__: job
    for job in (
        *(discrete.marginals, discrete.mpe, discrete.batch, discrete.load, discrete.beyond),
        *(scaling.growth, scaling.startup),
        *(gaussian.gaussian, gaussian.gaussian_growth, gaussian.incinerator, qmr.qmr),
        *(sequences.hmm, sequences.kalman, sequences.nile, sequences.many),
        *(sequences.factorial, sequences.stream, sequences.long),
    )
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
