"""Random effects, smooths and correlated errors in the command."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import posterity as po

SEEDLINGS = Path(__file__).parents[2] / "examples" / "seedlings.csv"
SLOPES = "height ~ week + (week | plant)"

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@pytest.fixture
def codes_path(tmp_path):
    """Write rows whose groups are distinct as text, but not as numbers."""
    rng, means = np.random.default_rng(0), {"01": 0, "1": 10, "1.1": 20, "1.10": 30}
    rows = [f"{code},{x},{rng.normal(mean + x):.2f}" for code, mean in means.items() for x in range(8)]
    (path := tmp_path / "codes.csv").write_text("\n".join(["lot,x,y", *rows]))
    return path


@pytest.mark.parametrize(
    "formula",
    [
        SLOPES,
        "height ~ (0 + week | plant) + (1 | fertiliser:week)",
        "height ~ s(week, by=fertiliser) + (1 | plant)",
        "height ~ fertiliser + ar(week, by=plant)",
        "height ~ week + (1 | week) + (1 | plant)",
        "height ~ . + (1 | plant)",
    ],
)
def test_a_file_gives_the_fit_of_its_table(command, formula):
    record = command("fit", SEEDLINGS, "--formula", formula, "--json").json()
    expected = po.fit(formula, data=pl.read_csv(SEEDLINGS))
    mle = {name: estimates["mle"] for name, estimates in record["parameters"].items()}
    assert mle == pytest.approx(expected.mle, abs=2e-3)


@pytest.mark.parametrize(
    "model", [["--formula", "y ~ x + (1 | lot)"], ["--formula", "y ~ x", "--pooled", "lot"]]
)
@pytest.mark.parametrize(("code", "mean"), [("01", 0), ("1", 10), ("1.1", 20), ("1.10", 30)])
def test_codes_stay_distinct_groups(command, codes_path, model, code, mean):
    record = command(
        "fit", codes_path, *model, "--mean", "--at", "x=0", "--at", f"lot={code}", "--json"
    ).json()
    assert record["answers"][f"mean in {code}"]["median"] == pytest.approx(mean, abs=1)


@pytest.mark.parametrize("choice", ["marginal", "new", "zero"])
def test_random_effects_option_applies_to_estimands(command, choice):
    arguments = ["--formula", SLOPES, "--quantile", "0.9", "--at", "week=7", "--random-effects", choice]
    (answer,) = command("fit", SEEDLINGS, *arguments, "--json").json()["answers"].values()
    expected = po.fit(SLOPES, data=pl.read_csv(SEEDLINGS)).quantile(
        0.9, at={"week": 7}, random_effects=choice
    )
    assert answer["interval"] == pytest.approx(expected.interval(), abs=0.15 * expected.std())


def test_output_is_the_table_of_random_effects(command, tmp_path):
    assert command("fit", SEEDLINGS, "--formula", SLOPES, "-o", tmp_path / "plants.csv").status == 0
    table = pl.read_csv(tmp_path / "plants.csv")
    assert table.columns == ["factor", "level", "term", "median", "low", "high"]
    assert table.row(1)[:3] == ("plant", "P01", "week") and len(table) == 48


def test_report_lists_the_levels_that_the_terminal_leaves_out(command, tmp_path):
    arguments = ["--formula", "height ~ week + (1 | plant)", "--top", "3", "--lower-is-better"]
    result = command("fit", SEEDLINGS, *arguments, "--report", tmp_path / "report.html")
    assert "... and 21 more rows" in result.stdout and "lowest first" in result.stdout
    report = (tmp_path / "report.html").read_text()
    assert all(f">P{index:02}<" in report for index in range(1, 25)) and "Intercept by plant" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formula", SLOPES, "--random-effects", "new"], "belongs to a question"),
        (["--column", "height", "--mean", "--random-effects", "new"], "leave out --random-effects"),
        (["--formula", SLOPES, "--mean", "--at", "week=1", "--at", "plant=P99"], "level of plant"),
        (["--formula", SLOPES, "--mean", "--at", "week=1", "--at", "plnat=P01"], "plant"),
        (["--formula", "height ~ (1 | plnat)"], "plant"),
    ],
)
def test_bad_options_are_refused(command, arguments, message):
    result = command("fit", SEEDLINGS, *arguments)
    assert result.status == 2 and message in result.stderr


def test_a_predictor_called_group_can_be_set_beside_pooled(command, tmp_path):
    table = pl.read_csv(SEEDLINGS).rename({"fertiliser": "group"})
    table.write_csv(path := tmp_path / "renamed.csv")
    arguments = ["--formula", "height ~ group", "--pooled", "plant", "--mean", "--json"]
    answers = command("fit", path, *arguments, "--at", "group=yes", "--at", "plant=P02").json()["answers"]
    expected = po.fit("height ~ group", data=table, pooled="plant").mean(at={"group": "yes", "plant": "P02"})
    assert answers["mean in P02"]["median"] == pytest.approx(expected.median(), abs=0.1)
