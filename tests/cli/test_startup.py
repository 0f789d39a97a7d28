"""A command on a small file spends most of its time in imports, so it must load only what it uses."""

import subprocess
import sys

import numpy as np
import pytest

SCRIPT = "import sys; from posterity.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
HEAVY_LIBRARIES = {"polars", "matplotlib", "numba", "dask", "rich", "scipy.stats", "scipy.optimize"}
FORMULA_LIBRARIES = {"formulaic", "pandas", "pyarrow", "narwhals", "scipy.sparse"}
OTHER_FEATURES = {
    "posterity.counts",
    "posterity.text",
    "posterity.measurements.api.comparing",
    "posterity.measurements.curves.search",
    "posterity.measurements.estimands.rows.batches",
    "posterity.measurements.plots.gallery",
    "posterity.measurements.results.storage",
}
LATENT_MODELS = {
    "posterity.inference.latent.lattice_sampler",
    "posterity.measurements.model.latent.marginalization",
    "posterity.measurements.posterior.latent.effects",
}


@pytest.mark.parametrize(
    ("options", "forbidden"),
    [
        ("--column y --family weibull", FORMULA_LIBRARIES | LATENT_MODELS | {"numpy.ma.core"}),
        ("--column y --by site", FORMULA_LIBRARIES | LATENT_MODELS),
        ("--column y --pooled site", FORMULA_LIBRARIES),
        ("--formula y~x+site", LATENT_MODELS),
        ("--formula y~x+(1|site)", set()),
        ("--formula y~x+(1|subject)", set()),
    ],
)
def test_a_small_fit_loads_no_unused_module(tmp_path, options, forbidden):
    rng, path = np.random.default_rng(0), tmp_path / "small.csv"
    rows = (
        f"{rng.normal(20 + k % 6, 2):.2f},{rng.normal():.2f},{'ABCDEF'[k % 6]},{k % 6}" for k in range(60)
    )
    path.write_text("\n".join(["y,x,site,subject", *rows]))
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, "fit", path, *options.split()], capture_output=True, text=True
    )
    modules = set(process.stderr.split())
    assert "median" in process.stdout and "numpy" in modules
    assert modules & (HEAVY_LIBRARIES | OTHER_FEATURES | forbidden) == set()
