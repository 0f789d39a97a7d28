"""One table gives one answer at every entry point, from every library and file format."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import columns
from posterity.tables import open_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}
CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


def simulate_table(seed, row_count=60):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "arm": rng.choice(["new", "control", "é b"], row_count),
            "grade": rng.choice([9, 10, 11], row_count),
            "version": rng.choice(["1.1", "1.10", "01"], row_count),
            "day": pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 90, row_count), "D"),
            "elapsed": pd.to_timedelta(rng.integers(1, 40, row_count) * 3, "h"),
            "x": rng.normal(size=row_count).round(2),
            "bought": rng.integers(0, 2, row_count),
        }
    )
    # Sorted by day of the month, the first Dask partition has only ambiguous dates.
    frame = frame.sort_values("day", key=lambda days: days.dt.day, ignore_index=True)
    frame["us_day"] = frame["day"].dt.strftime("%m/%d/%Y")
    frame["y"] = (5 + frame["x"] + rng.normal(size=row_count)).round(3).mask(rng.random(row_count) < 0.1)
    return frame


def build_sources(frame, directory):
    sources = {name: convert(frame) for name, convert in CONVERTERS.items()}
    for suffix, write in WRITERS.items():
        write(frame, directory / f"table.{suffix}")
        sources[suffix] = open_table(directory / f"table.{suffix}")
    return sources


def get_labels(data, name):
    return columns.get_column(data, name, as_labels=True)


def fit_groups(data):
    groups = po.fit("y", data=data, by="version")
    return {(index, label): groups[label].mle["mu"] for index, label in enumerate(groups.labels)}


def estimate_rates(data):
    rates = po.rate(columns.get_column(data, "bought"), by=get_labels(data, "arm"))
    return {label: rates[label].mean() for label in rates.labels}


def compare_arms(data):
    test = po.ab(columns.get_column(data, "y"), by=get_labels(data, "arm"))
    return {(test.baseline, arm): test[arm].median() for arm in test.prob_best}


def estimate_shares(data):
    shares = po.categories(get_labels(data, "version"))
    return {label: shares.prob(label) for label in shares.labels}


def train_classifier(data):
    features = {name: columns.get_column(data, name) for name in ("x", "arm", "day", "elapsed")}
    model = po.NaiveBayes().fit(features, get_labels(data, "version"))
    row = {"x": [0.3], "arm": ["new"], "day": ["2021-04-20"], "elapsed": ["12:00:00"]}
    return dict(zip(model.classes_, model.predict_proba(row)[0], strict=True))


ENTRY_POINTS = {
    "groups": fit_groups,
    "factors": lambda data: po.fit("y ~ x + arm + C(grade) + C(version)", data=data).mle,
    "times": lambda data: po.fit("y ~ day + elapsed", data=data).mle,
    "dates as text": lambda data: po.fit("y ~ us_day", data=data).mle,
    "curve": lambda data: po.fit_curve("line", "elapsed", "y", data=data).mle,
    "rate": estimate_rates,
    "ab": compare_arms,
    "categories": estimate_shares,
    "classifier": train_classifier,
}


@pytest.fixture(scope="module", params=[0, 1])
def sources(request, tmp_path_factory):
    return build_sources(simulate_table(request.param), tmp_path_factory.mktemp("sources"))


@pytest.mark.parametrize("compute_answer", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_result_is_independent_of_the_source(sources, compute_answer):
    expected = compute_answer(sources["pandas"])
    for name, data in sources.items():
        actual = compute_answer(data)
        assert actual.keys() == expected.keys(), name
        assert_allclose([actual[key] for key in expected], list(expected.values()), rtol=1e-6, err_msg=name)


def test_times_are_days_as_in_least_squares():
    frame = simulate_table(0).dropna()
    days = (frame["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    design = np.c_[np.ones(len(frame)), days, frame["elapsed"] / pd.Timedelta(days=1)]
    actual = po.fit("y ~ us_day + elapsed", data=frame.to_dict("list")).mle
    assert_allclose(list(actual.values())[:3], np.linalg.lstsq(design, frame["y"])[0], rtol=1e-6)


TRIAL = pd.DataFrame(
    {"arm": pd.Categorical(["drug", "placebo"] * 3, ["placebo", "drug"]), "y": [3.0, 1, 4, 2, 5, 3]}
)


def test_a_declared_order_survives_every_source(tmp_path):
    enum = pl.from_pandas(TRIAL).cast({"arm": pl.Enum(["placebo", "drug"])})
    TRIAL.to_parquet(tmp_path / "pandas.parquet")
    enum.write_parquet(tmp_path / "polars.parquet")
    sources = [
        TRIAL,
        enum,
        pa.table(TRIAL),
        dd.from_pandas(TRIAL, 2),
        dd.read_parquet(tmp_path / "pandas.parquet"),
    ]
    for data in [*sources, open_table(tmp_path / "pandas.parquet"), open_table(tmp_path / "polars.parquet")]:
        assert po.fit("y ~ arm", data=data).mle["arm[T.drug]"] == pytest.approx(2)
        assert po.fit("y", data=data, by="arm").labels == ["placebo", "drug"]
        assert po.ab(columns.get_column(data, "y"), by=get_labels(data, "arm")).baseline == "placebo"


def test_a_categorical_without_a_declared_order_is_sorted(tmp_path):
    pl.Series(["placebo", "drug"], dtype=pl.Categorical)  # registers these in the process-wide categories
    plain = TRIAL.astype({"arm": str})[::-1].reset_index(drop=True)
    frame = pl.from_pandas(plain).cast({"arm": pl.Categorical})
    frame.write_parquet(tmp_path / "table.parquet")
    inferred = dd.from_pandas(plain, 6).astype({"arm": "category"})
    for data in (frame, frame.to_arrow(), open_table(tmp_path / "table.parquet"), inferred):
        assert po.fit("y ~ arm", data=data).mle["arm[T.placebo]"] == pytest.approx(-2)


def test_levels_sort_alike_as_numbers_and_as_text():
    assert columns.sort_levels(["10", "9", "-1.5"]) == ["-1.5", "9", "10"]
    assert columns.sort_levels(["b", "c", "a"], declared=["c", "unused"]) == ["c", "a", "b"]
    assert columns.sort_levels(["lot 10", "lot 9"]) == ["lot 10", "lot 9"]
    assert columns.sort_levels(["lot 10", "lot 9"], natural=True) == ["lot 9", "lot 10"]


@pytest.mark.parametrize("codes", [("1.1", "1.10"), ("01", "1"), (str(2**53), str(2**53 + 1)), ("1", "1.0")])
def test_codes_that_look_like_numbers_stay_distinct(command, codes):
    content = "version,y\n" + "".join(
        f"{code},{y}\n" for code, y in zip(np.repeat(codes, 2), [3, 4, 8, 9], strict=True)
    )
    arguments = "fit", "-", "--formula", "y ~ C(version)", "--mean", "--at", f"version={codes[1]}", "--json"
    result = command(*arguments, stdin=content + "NA,100\n").json()
    assert result["parameters"][f"C(version)[T.{codes[1]}]"]["mle"] == pytest.approx(5)
    assert next(iter(result["answers"].values()))["median"] == pytest.approx(8.5, abs=0.01)


def test_a_reference_level_may_be_written_as_a_number(command):
    content = "dose,y\n2.50,3\n2.50,4\n5.00,8\n5.00,9\n"
    result = command("fit", "-", "--formula", "y ~ C(dose, Treatment(5))", "--json", stdin=content).json()
    assert result["parameters"]["C(dose, Treatment(5))[T.2.50]"]["mle"] == pytest.approx(-5)


def test_similar_labels_are_reported_by_every_model():
    rng = np.random.default_rng(0)
    data = {"site": ["North", "north", "South"] * 8, "y": rng.normal(size=24), "won": [0, 1] * 12}
    calls = [
        lambda: po.fit("y ~ site", data=data),
        lambda: po.fit("y", data=data, by="site"),
        lambda: po.fit("y", data=data, pooled="site"),
        lambda: po.rate(data["won"], by=data["site"]),
        lambda: po.ab(data["y"], by=data["site"]),
        lambda: po.categories(data["site"] + [f"site {number}" for number in range(300)]),
    ]
    for index, call in enumerate(calls):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call()
        assert any("'North' and 'north'" in str(warning.message) for warning in caught), index


def test_a_shuffled_dask_column_is_not_paired_by_position():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"k": rng.integers(0, 50, 200), "x": rng.normal(size=200)})
    frame["y"] = 1.5 * frame["x"] + rng.normal(0, 0.01, 200)
    lazy = dd.from_pandas(frame, 4)
    shuffled = lazy.shuffle("k")
    for y, x in [
        (shuffled.y, frame.x),
        (shuffled.y, frame.x.to_numpy()),
        (shuffled.y, lazy.x),
        (lazy.sort_values("k").y, frame.x),
        (shuffled.persist().y, frame.x),
    ]:
        with pytest.raises(po.InputError, match="order"):
            po.fit("y ~ x", data={"y": y, "x": x})
    for data in (shuffled, {"y": lazy.y, "x": frame.x}):
        assert po.fit("y ~ x", data=data).mle["x"] == pytest.approx(1.5, abs=0.01)
