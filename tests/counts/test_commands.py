import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import posterity as po
from tests.counts.experiments.logs import simulate_visits

VISITS = "variant,bought\nold,yes\nold,no\nold,no\nnew,yes\nnew,\nnew,yes\n"
SELLERS = "seller,good,reviews\nlucky,2,2\n=solid,480,500\npoor,30,60\n"


def test_rate_of_inline_counts(command):
    result = command(
        "rate", "3/10", "--prior", "beta(2,5)", "--level", "90%", "--next", 20, "--above", 0.5, "--json"
    ).json()
    assert result["interval"] == pytest.approx(stats.beta(5, 12).interval(0.9))
    assert result["next"]["interval"] == list(stats.betabinom(20, 5, 12).interval(0.9))
    assert result["above"]["probability"] == pytest.approx(stats.beta(5, 12).sf(0.5))
    assert "32% (95% interval: 11% to 61%)" in command("rate", "3/10").stdout
    assert command("rate", "0/1,000", "--hdi", "--json").json()["interval"][0] == 0


def test_rate_sums_a_file(command):
    result = command("rate", "-", "--successes", "bought", "--json", stdin=VISITS).json()
    assert (result["successes"], result["trials"]) == (3, 5) and "1 row" in result["warnings"][0]
    result = command(
        "rate", "-", "--successes", "good", "--trials", "reviews", "--json", stdin=SELLERS
    ).json()
    assert (result["successes"], result["trials"]) == (512, 562)


def test_rate_ranks_groups(command, tmp_path):
    arguments = "rate", "-", "--successes", "good", "--trials", "reviews", "--prior", "pooled"
    groups = command(*arguments, "--by", "seller", "--json", stdin=SELLERS).json()["groups"]
    assert [group["group"] for group in groups][:2] == ["=solid", "lucky"]
    assert groups[0]["mean"] == pytest.approx(po.rate([2, 480, 30], [2, 500, 60], prior="pooled").mean()[1])
    assert command(*arguments, "--json", stdin=SELLERS).json()["groups"][0]["mean"] == groups[0]["mean"]
    files = [tmp_path / name for name in ("all.csv", "all.png", "all.html")]
    output = command(
        *arguments, "--by", "seller", "-o", files[0], "--plot", files[1], "--report", files[2], stdin=SELLERS
    )
    assert "=solid ranks first" in output.stdout and max(map(len, output.stdout.splitlines())) <= 80
    assert pl.read_csv(files[0])["group"][0] == "'=solid"
    assert files[1].read_bytes().startswith(b"\x89PNG") and "lucky" in files[2].read_text(encoding="utf-8")


def test_ab(command, tmp_path):
    result = command("ab", "120/1000", "new=150/1000", "--json").json()
    test = po.ab({"A": (120, 1000), "new": (150, 1000)})
    assert (result["prob_best"], result["expected_loss"]) == (test.prob_best, test.expected_loss)
    assert result["lift"]["new"]["interval"] == list(test.lift("new", "A").interval())
    arguments = "ab", "-", "--successes", "bought", "--by", "variant", "--baseline", "new"
    output = command(
        *arguments, "--plot", tmp_path / "ab.svg", "--report", tmp_path / "ab.html", stdin=VISITS
    )
    assert (
        "Arm new has the highest" in " ".join(output.stdout.split())
        and "lift of old over new" in output.stdout
    )
    assert "<svg" in (tmp_path / "ab.svg").read_text(encoding="utf-8")
    assert command("ab", "0/5", "1/5", "--json").json()["lift"]["B"]["mean"] is None


def test_categories(command):
    result = command(
        "categories", "-", "--column", "variant", "--possible", "old,new,other", "--json", stdin=VISITS
    ).json()
    assert {row["category"]: row["prob"] for row in result["categories"]} == pytest.approx(
        {"old": 4 / 9, "new": 4 / 9, "other": 1 / 9}
    )
    assert (
        "no given old"
        in command("categories", "-", "--column", "bought", "--given", "variant", stdin=VISITS).stdout
    )
    assert (
        command(
            "categories", "-", "--column", "seller", "--counts", "reviews", "--json", stdin=SELLERS
        ).json()["n"]
        == 562
    )


def format_log(column="user_id", users=60):
    rows = (
        f"u{n % users},{'blue' if n % 2 else 'control'},{n % 7 * 1.5},{n % 3 == 0},{n % 5 < 2}"
        for n in range(180)
    )
    return "\n".join([f"{column},variant,revenue,bought,new", *rows])


def test_ab_reads_a_log(command, tmp_path):
    arguments = "ab - --by variant --unit user_id --metric revenue --metric bought --segment new"
    arguments += " --higher-is-better --better bought=lower"
    result = command(*arguments.split(), "--days", 7, "--json", stdin=format_log()).json()
    frame = pl.read_csv(format_log().encode())
    test = po.ab(frame["revenue"], by=frame["variant"], unit=frame["user_id"], better="higher")
    assert result["prob_best"] == pytest.approx(test.prob_best) and result["baseline"] == "control"
    assert result["difference"]["blue"]["interval"] == pytest.approx(test.difference("blue").interval())
    assert result["decision"]["more_days"] == test.decision(days=7).more_days
    assert result["metrics"]["bought"]["better"] == "lower" and set(result["segments"]) == {"True", "False"}
    output = command(*arguments.split(), "--report", tmp_path / "ab.html", stdin=format_log()).stdout
    assert output.startswith("A/B test of revenue, bought") and max(map(len, output.splitlines())) <= 80


@pytest.mark.parametrize("column", ["user_id", "userId", "Visitor", "ID", "household_id", "household", "x"])
def test_ab_rejects_repeated_ids(command, column):
    arguments = "ab", "-", "--by", "variant", "--successes", "bought"
    assert f"--unit {column}" in command(*arguments, stdin=format_log(column)).stderr
    assert command(*arguments, "--unit", "none", stdin=format_log(column)).status == 0
    assert command(*arguments, stdin=format_log(column, users=180)).status == 0


@pytest.mark.parametrize(
    ("column", "values"), [("product_id", 7), ("variant_id", 2), ("user", 2), ("price", 4), ("country", 31)]
)
def test_ab_accepts_columns_that_are_not_ids(command, column, values):
    assert (
        command("ab", "-", "--by", "variant", "--metric", "bought", stdin=format_log(column, values)).status
        == 0
    )


def test_unit_is_the_same_in_files_of_different_formats(command, tmp_path):
    frame = pl.read_csv(format_log().encode()).with_columns(pl.col("user_id").str.slice(1).cast(int))
    frame[:90].write_csv(tmp_path / "a.csv")
    frame[90:].write_parquet(tmp_path / "b.parquet")
    arguments = "--by", "variant", "--metric", "revenue", "--unit", "user_id", "--json"
    assert command("ab", *tmp_path.iterdir(), *arguments).json()["arms"]["blue"]["units"] == 30


def test_directions_and_splits(command):
    assert command("ab", "A=104/11037", "B=189/11034", "--lower-is-better", "--json").json()["best"] == "A"
    assert "--split any" in " ".join(command("ab", "40/1000", "3/100").stdout.split())
    assert command("ab", "40/1000", "3/100", "--split", "A=90%,B=10%", "--json").json()["warnings"] == []
    groups = command("rate", "a=3/10", "b=10/100", "--lower-is-better", "--above", 0.2, "--json").json()[
        "groups"
    ]
    assert (groups[0]["group"], groups[0]["prob_above"]) == ("b", pytest.approx(stats.beta(11, 91).sf(0.2)))


def test_plan(command):
    result = command("plan", "--rate", "4%", "--lift", "10%", "--per-day", 5000, "--json").json()
    assert (result["size"], result["days"]) == (po.plan(rate=0.04, lift=0.1).size, 16)
    assert "needs 9 units" in command("plan", "--mean", 10, "--sd", 2, "--lift", -0.3).stdout


def test_bayes(command, tmp_path):
    arguments = "bayes", "--prior", "ill=1%,well=99%", "--likelihood", "ill=0.9", "well=0.05"
    assert command(*arguments, "--json").json()["posterior"]["ill"] == pytest.approx(2 / 13)
    output = command("bayes", *["--likelihood", "a=1,b=2"] * 2, "--plot", tmp_path / "causes.png")
    assert "80.0%" in output.stdout and (tmp_path / "causes.png").exists()


def test_categories_of_inline_counts_and_with_weights(command):
    assert command("categories", "red=1,200", "dark, blue=3", "--json").json()["n"] == 1203
    result = command(
        "categories", "-", "--column", "seller", "--weights", "good", "--json", stdin=SELLERS
    ).json()
    assert (result["n"], result["categories"][0]["category"]) == (3, "=solid")


def test_several_files_and_a_bad_row_in_the_last(command, tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.parquet", "c.csv")]
    paths[0].write_text(SELLERS)
    pl.read_csv(paths[0]).write_parquet(paths[1])
    paths[2].write_text(SELLERS + "cheat,11,10\n")
    options = "--successes", "good", "--trials", "reviews", "--by", "seller", "--json"
    assert command("ab", *paths[:2], *options).json()["arms"]["poor"]["trials"] == 120
    assert "c.csv, line 5: 11 successes" in command("rate", *paths, *options).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rate 11/10", "impossible"),
        ("rate -1/5", "whole number"),
        ("rate 2.5/5", "whole number"),
        ("rate 1/1e999", "whole number"),
        ("rate 3", "3/10"),
        ("rate data.csv", "--successes"),
        ("rate 3/10 --successes x", "counts itself"),
        ("rate 3/10 --by x", "columns of a file"),
        ("rate 3/10 --prior x", "jeffreys"),
        ("rate 3/10 --prior pooled", "two or more"),
        ("rate 0/10 --prior haldane", "no posterior"),
        ("rate 3/10 --level 95", "0.95"),
        ("rate 3/10 4/10 --next 5", "one rate"),
        ("ab 3/10", "from 2"),
        ("ab B=3/10 4/10", "two counts"),
        ("ab 3/10 4/10 --baseline C", "no arm"),
        ("ab - --successes bought", "--by"),
        ("ab - --successes bought --metric bought --by variant", "not both"),
        ("ab 3/10 4/10 --unit user", "columns of a file"),
        ("ab 3/10 4/10 --split 0.9", "A=0.9"),
        ("ab 3/10 4/10 --lower-is-better --better higher", "twice"),
        ("rate 3/10 --lower-is-better", "ranks several rates"),
        ("ab 3/10 4/10 --threshold 1%", "--higher-is-better"),
        ("ab 3/10 4/10 --quantile 0.5", "columns of a file"),
        ("ab mean=1,sd=2 mean=1,sd=2,n=9", "mean, sd and n"),
        ("ab - --by variant --metric bought --quantile high", "not a number"),
        ("ab - --by variant --metric bought --guardrail crashed=5%", "the metrics are"),
        ("ab - --by variant --metric bought --sd bought", "--n"),
        ("plan --rate 4%", "--lift 0.1"),
        ("bayes --likelihood a=1,a=2", "twice"),
        ("categories red=2.5", "whole number"),
        ("categories - --column variant --possible old", "line 5"),
        ("categories - --column colour", "variant"),
    ],
)
def test_invalid_input_prints_one_error(command, arguments, message):
    status, stdout, stderr = command(*arguments.split(), stdin=VISITS)
    assert (status, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert message in stderr


NUMBER = st.from_regex(r"-?[0-9]{1,16}(\.[0-9]|e[0-9]{1,3}|,000)?", fullmatch=True)
WORD = st.builds("{}/{}".format, NUMBER, NUMBER) | st.text("0123456789/=,.e A", max_size=8)


@settings(suppress_health_check=list(HealthCheck), max_examples=150)
@given(
    st.sampled_from(["rate", "ab"]),
    st.lists(WORD, min_size=1, max_size=2),
    st.sampled_from(["jeffreys", "pooled", "0,1e-9"]),
)
def test_any_inline_counts_give_a_result_or_one_error(command, name, arguments, prior):
    status, stdout, stderr = command(name, *arguments, "--prior", prior)
    assert (status, bool(stdout), len(stderr.splitlines())) in [(0, True, 0), (2, False, 1)]


@pytest.mark.parametrize("outcome", ["admit=in", "accepted"])
def test_frequency_table_counts_its_outcome_once_for_each_trial(command, outcome):
    table = "sex,admit,accepted,n\nm,in,yes,512\nm,out,no,313\nf,in,yes,89\nf,out,no,19\n"
    options = "-", "--successes", outcome, "--trials", "n", "--json"
    arms = command("ab", *options, "--by", "sex", "--split", "any", stdin=table).json()["arms"]
    assert [(arm["successes"], arm["trials"]) for arm in arms.values()] == [(512, 825), (89, 108)]
    assert command("rate", *options, stdin=table).json()["successes"] == 601


def test_metric_may_be_written_with_a_unit(command):
    table = "arm,spend\nA,$5.20\nB,$6.10\nA,$4\nB,$7.5\nA,$5.80\nB,$5.9\n"
    result = command("ab", "-", "--by", "arm", "--metric", "spend", "--json", stdin=table).json()
    assert [arm["mean"] for arm in result["arms"].values()] == pytest.approx([5, 6.5])
    assert result["read"] == {"units": ["$"]}


def test_numbers_may_be_percentages_and_fractions(command):
    decision = command(
        "ab", "120/1000", "150/1000", "--threshold", "0.1%", "--higher-is-better", "--json"
    ).json()["decision"]
    assert decision["threshold"] == pytest.approx(0.001)
    assert command("plan", "--rate", "4%", "--difference", "0.4%", "--json").json()["size"] == 39473
    causes = command("bayes", "--prior", "a=1/3,b=2/3", "--likelihood", "a=1,b=1/2", "--json").json()
    assert causes["posterior"] == pytest.approx({"a": 0.5, "b": 0.5})


def test_metric_may_mix_digits_and_words_for_yes_and_no(command):
    table = "arm,won\nA,1\nA,0\nB,yes\nB,no\nA,1\n"
    arms = command("ab", "-", "--by", "arm", "--metric", "won", "--json", stdin=table).json()["arms"]
    assert [arm["successes"] for arm in arms.values()] == [2, 1]


def test_ab_has_no_decision_without_a_direction(command):
    assert "decision" not in command("ab", "120/1000", "150/1000", "--json").json()
    assert "Choose" not in command("ab", "120/1000", "150/1000").stdout


def test_ab_with_every_option_matches_the_library(command, tmp_path):
    visits = simulate_visits(600)
    visits.assign(before=visits.before.where(visits.user % 5 > 0)).to_csv(
        path := tmp_path / "log.csv", index=False
    )
    visits = pl.read_csv(path)
    arguments = [
        "--by",
        "arm",
        "--unit",
        "user",
        "--metric",
        "bought",
        "--metric",
        "revenue",
        "--metric",
        "seconds",
        "--per",
        "revenue=orders",
        "--quantile",
        "seconds=90%",
        "--covariate",
        "before",
        "--strata",
        "week",
        "--segment",
        "device",
        "--higher-is-better",
        "--better",
        "seconds=lower",
        "--guardrail",
        "seconds=5%",
    ]
    tests = po.ab(
        visits["bought", "revenue", "seconds"],
        by=visits["arm"],
        unit=visits["user"],
        per={"revenue": visits["orders"]},
        quantile={"seconds": 0.9},
        covariate=visits["before"],
        strata=visits["week"],
        segment=visits["device"],
        better={"bought": "higher", "revenue": "higher", "seconds": "lower"},
        guardrails={"seconds": 0.05},
    )
    result, expected = command("ab", path, *arguments, "--json").json(), tests.to_dict()
    assert result["decision"]["advice"] == expected["decision"]["advice"]
    for actual_row, expected_row in zip(result["scorecard"], expected["scorecard"], strict=True):
        for name, value in expected_row.items():
            assert actual_row[name] == (pytest.approx(value, rel=1e-5) if isinstance(value, float) else value)
    output = command(
        "ab", "-", *arguments, "--plot", tmp_path / "scorecard.svg", stdin=path.read_text()
    ).stdout
    assert "Scorecard" in output and max(map(len, output.splitlines())) <= 80
    assert (tmp_path / "scorecard.svg").stat().st_size > 1000


def test_ab_of_summary_statistics(command):
    expected = po.ab({"A": po.SummaryStatistics(52.1, 30, 4000), "new": po.SummaryStatistics(53.9, 31, 4100)})
    inline = command("ab", "mean=52.1,sd=30,n=4,000", "new=n=4100,mean=53.9,sd=31", "--json")
    arguments = ["ab", "-", "--by", "arm", "--metric", "average", "--sd", "spread", "--n", "users", "--json"]
    from_file = command(*arguments, stdin="arm,average,spread,users\nA,52.1,30,4000\nnew,53.9,31,4100\n")
    assert inline.json()["prob_best"] == from_file.json()["prob_best"] == pytest.approx(expected.prob_best)


def test_ab_finds_units_that_repeat_only_in_a_later_file(command, tmp_path):
    households = np.arange(3000)
    for day in 1, 2, 3:
        frame = pl.DataFrame(
            {"shop": households % 7, "weight": households / 7.3, "arm": households % 2, "y": households % 3}
        )
        frame.with_columns(household=households + 3000 * (day == 2)).write_csv(tmp_path / f"{day}.csv")
    paths, arguments = sorted(tmp_path.iterdir()), ("--by", "arm", "--metric", "y")
    assert command("ab", *paths[:2], *arguments).status == 0
    assert "--unit household" in command("ab", *paths, *arguments).stderr


def test_plan_with_every_option(command):
    arguments = (
        "plan --rate 4% --lift 10% --arms 3 --split control=2,a=1,b=1 --correlation 0.5 --sequential --json"
    )
    expected = po.plan(
        rate=0.04, lift=0.1, split={"control": 2, "a": 1, "b": 1}, correlation=0.5, sequential=True
    )
    assert command(*arguments.split()).json()["sizes"] == expected.sizes


def test_ab_accepts_a_log_that_is_sorted_by_arm_and_day(command, tmp_path):
    rows = pl.DataFrame(
        {"arm": np.repeat([0, 1], 2800), "day": np.arange(5600) // 100 % 28, "y": np.arange(5600) % 3}
    )
    rows[:2900].write_csv(tmp_path / "1.csv")
    rows[2900:].write_csv(tmp_path / "2.csv")
    assert command("ab", *sorted(tmp_path.iterdir()), "--by", "arm", "--metric", "y").status == 0


@pytest.mark.parametrize("suffix", ["parquet", "ndjson"])
def test_ab_ignores_unused_columns_of_any_type(command, tmp_path, suffix):
    index = pl.int_range(60)
    frame = pl.select(
        arm=index % 2,
        y=index % 7,
        nested=pl.struct(a=index),
        tags=pl.concat_list(index.cast(pl.String)),
        vector=pl.concat_list(index, index),
        time=index.cast(pl.Datetime),
        duration=index.cast(pl.Duration),
        empty=pl.lit(None),
        weight=index / 7,
    )
    if suffix == "parquet":
        frame = frame.with_columns(blob=pl.lit(b"\xff"), price=index.cast(pl.Decimal(9, 2)))
    getattr(frame, f"write_{suffix}")(path := tmp_path / f"log.{suffix}")
    assert command("ab", path, "--by", "arm", "--metric", "y", "--json").json()["arms"]["0"]["rows"] == 30


def test_metric_names_match_in_any_letter_case(command):
    log = simulate_visits(300)[["arm", "revenue", "seconds"]].to_csv(index=False)
    options = ["--metric=Revenue", "--metric=SECONDS", "--better=revenue=higher", "--better=seconds=lower"]
    record = command("ab", "-", "--by=arm", *options, "--guardrail=seconds=5%", "--json", stdin=log).json()
    assert record["scorecard"][1]["guardrail"] == 0.05


def test_shortest_interval_of_the_next_successes_is_printed_as_in_the_json(command):
    arguments = "rate", "1/30", "--hdi", "--next", 100
    assert command(*arguments, "--json").json()["next"]["interval"] == [0, 16]
    assert "0 to 16 " in command(*arguments).stdout


def test_decimal_comma_is_not_a_thousands_separator(command):
    assert "not 'a=0,125'" in command("bayes", "--likelihood", "a=0,125", "b=0,875").stderr
    assert command("rate", "1,125/10,000", "--json").json()["successes"] == 1125


@pytest.mark.parametrize("options", [("--json",), ("--plot", "rates.png"), ("--report", "rates.html")])
def test_table_on_standard_output_refuses_other_outputs(command, options):
    result = command("rate", "a=1/10", "b=3/10", "-o", "-", *options)
    assert (result.status, result.stdout) == (2, "")
    assert f"leave out {options[0]}" in result.stderr
