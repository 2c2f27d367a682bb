"""Reading and writing model files against pyAgrum, and tables of data against pandas."""

import os
import tempfile
from pathlib import Path

import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, agree, seconds, summarise
from factorlab.models.data import encode_columns

FORMATS = ["bif", "bifxml", "net", "xdsl", "uai"]


def largest(names):
    """Return the ten networks with the largest files."""
    return sorted(names, key=lambda name: -os.path.getsize(networks.path(name)))[:10]


def model_files(names, formats=FORMATS):
    """Each library writes the model, and both read pyAgrum's file, or bnlearn's own BIF."""
    import pyagrum as gum

    for form in formats:
        table = Table(
            f"`.{form}` files, ms",
            *("network", "read", "pyAgrum", "ratio", "write", "pyAgrum", "ratio"),
        )
        reads, writes = [], []
        for name in largest(names):
            with tempfile.TemporaryDirectory() as folder:
                row = _one_file(gum, name, f"{folder}/ours.{form}", f"{folder}/theirs.{form}")
            reads.append(row[1] / row[0])
            writes.append(row[3] / row[2])
            table.row(name, *row[:2], reads[-1], *row[2:], writes[-1])
        summarise("Reading", reads)
        summarise("Writing", writes)


def _one_file(gum, name, ours, theirs):
    net, peer = networks.model(name), gum.loadBN(networks.path(name))
    writing = (
        _ms(lambda: fl.save(net, ours)),
        _ms(lambda: gum.saveBN(peer, theirs, allowModificationWhenSaving=True)),
    )
    path = networks.path(name) if ours.endswith(".bif") else theirs
    reading = _ms(lambda: fl.load(path)), _ms(lambda: gum.loadBN(path))
    # pyAgrum orders some formats' tables wrongly, so compare what no order changes.
    totals = [sum((cpd.table**2).sum() for cpd in fl.load(p).cpds.values()) for p in (ours, path)]
    expected = sum((peer.cpt(node).toarray() ** 2).sum() for node in peer.nodes())
    agree(name, np.abs(np.array(totals) / expected - 1).max(), 1e-4)
    return *reading, *writing


def _ms(function):
    return 1e3 * seconds(lambda _: function(), budget=0.1)


def file_scaling(_):
    sizes = (1_000, 10_000)
    columns = [f"{verb} {size:,}" for verb in ("read", "write") for size in sizes]
    table = Table("Files of n variables, microseconds a variable", "format", *columns)
    nets = [fl.BayesNet.random(size, states=3, seed=0) for size in sizes]
    for form in [*FORMATS, "json"]:
        with tempfile.TemporaryDirectory() as folder:
            times = [_both(net, f"{folder}/model.{form}") for net in nets]
        table.row(form, *(1e3 * np.array(times).T / sizes).ravel())


def _both(net, path):
    writing = _ms(lambda: fl.save(net, path))
    return _ms(lambda: fl.load(path)), writing


def data_tables(_, rows=200_000):
    """Labels to state numbers, against pandas' own way: a categorical of the known states."""
    import pandas as pd
    import polars as pl

    net = networks.model("alarm")
    variables, drawn = list(net.variables.values()), net.sample(rows, seed=0)
    codes = np.array([drawn[v.name].cat.codes for v in variables])

    def by_pandas(frame):
        return [pd.Categorical(frame[v.name], v.states).codes for v in variables]

    def by_polars(frame):
        columns = [pl.col(v.name).cast(pl.Enum(v.states)).to_physical() for v in variables]
        return frame.select(columns).to_numpy().T

    table = Table(f"Encoding {rows:,} rows of alarm, ms", "columns", "ours", "theirs", "ratio")

    def compare(what, ours, theirs):
        agree(what, np.abs(np.array(ours()) - codes).max() + (theirs() != codes).sum(), 0)
        times = _ms(ours), _ms(theirs)
        table.row(what, *times, times[1] / times[0])

    frames = {
        "categorical": drawn,
        "strings": drawn.astype("string"),
        "Python strings": drawn.astype(object).astype("string[python]"),
        "objects": drawn.astype(object),
        "Polars strings": pl.DataFrame({name: column.tolist() for name, column in drawn.items()}),
    }
    for what, frame in frames.items():
        peer = by_polars if isinstance(frame, pl.DataFrame) else by_pandas
        compare(what, lambda f=frame: encode_columns(variables, f), lambda f=frame, g=peer: g(f))
    with tempfile.TemporaryDirectory() as folder:
        drawn.to_csv(path := Path(folder, "cases.csv"), index=False)
        compare(
            "a CSV file",
            lambda: encode_columns(variables, fl.read_data(path, net)),
            lambda: by_pandas(pd.read_csv(path, dtype=str, keep_default_na=False)),
        )


JOBS = [model_files, file_scaling, data_tables]
