"""Life data, laboratory exports and gauge records, as they are saved."""

import polars as pl
import pytest

HOURS = [120, 340, 500, 410, 500, 275]
FAILED = [True, True, False, True, False, True]


def format_life_data(failed, running):
    return "hours,state\n" + "".join(
        f"{h},{failed if f else running}\n" for h, f in zip(HOURS, FAILED, strict=True)
    )


def get_mles(outcome):
    return [parameter["mle"] for parameter in outcome.json()["parameters"].values()]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (format_life_data("F", "S"), "--event state"),
        (format_life_data("F", "S"), "--right-censored state"),
        (format_life_data("Failed", "Censored"), "--event state"),
        (format_life_data("FAILURE ", "Suspended"), "--event state"),
        (format_life_data("dead", "alive"), "--event state"),
        (format_life_data("T", "F"), "--event state"),
        (format_life_data("F", "T"), "--right-censored state"),
        (format_life_data("2.0", "1.0"), "--event state=2"),
        (format_life_data("x", ""), "--event state=x"),
        (format_life_data("", "+"), "--right-censored state"),
        (format_life_data("leak", "none").replace("120,leak", "120,crack"), "--event state=leak,crack"),
        (format_life_data("leak", "None"), "--right-censored state=None"),
        ("hours\n120\n340\n500+\n410\n500+\n275\n", ""),
    ],
)
def test_words_for_the_status(table, options, command):
    outcome = command("fit", "-", "--family", "weibull", "--json", *options.split(), stdin=table)
    assert get_mles(outcome) == pytest.approx([2.039, 466.5], rel=3e-4)


@pytest.mark.parametrize(
    ("table", "option", "message"),
    [
        (format_life_data("F", "F"), "state", "--event state=VALUE"),
        (format_life_data("2", "1"), "state", "--event state=VALUE"),
        (format_life_data("1", ""), "state", "--event state=VALUE"),
        (format_life_data("F", "X"), "state", "--event state=VALUE"),
        (format_life_data("F", "S"), "state=Faild", "never has 'Faild', only 'F', 'S'"),
    ],
)
def test_an_unclear_status_is_an_error(table, option, message, command):
    status, _, stderr = command("fit", "-", "--event", option, stdin=table)
    assert status == 2
    assert message in stderr
    assert "--missing" not in stderr


def test_a_status_is_determined_by_a_late_row(command):
    table = "hours,state\n" + "".join(f"{100 + h},F\n" for h in range(500)) + "900,S\n"
    outcome = command("fit", "-", "--event", "state", "--family", "exponential", "--json", stdin=table)
    assert get_mles(outcome) == pytest.approx([500 / (sum(range(100, 600)) + 900)])


def test_any_value_can_count_as_a_success(command):
    table = "result\npass\nfail\nPass\n\nNA\nretest\n"
    actual = command("rate", "-", "--successes", "result=pass", "--json", stdin=table).json()
    assert (actual["successes"], actual["trials"]) == (2, 4)


def format_results(header, detected, undetected):
    rows = [undetected if x is None else detected.format(x) for x in (1.4, None, 2.2, 0.9, None, 3.6)]
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("table", "options"),
    [
        *(
            (format_results("As", "{}", cell), "")
            for cell in ("ND<0.5", "nd < 0.5", "ND (0.5)", "0.5 U", "<0.5 U")
        ),
        (format_results("As", "{}", "0.5U").replace("0.9", "0.9 J"), ""),
        (format_results("As", "{} mg/L", "<0.5 mg/L"), ""),
        (format_results("remark,As", ",{}", "<,0.5"), "--left-censored remark"),
        (format_results("As,flag", "{},", "0.5,U").replace("0.9,", "0.9,J"), "--left-censored flag"),
        (format_results("As,flag", "{},ok", "0.5,low"), "--left-censored flag=low"),
        (format_results("As,MDL", "{},0.5", ",0.5"), ""),
        (format_results("As,limit", "{},", ",0.5"), "--column As"),
        (format_results("As,Detection Limit (mg/L)", "{},0.5", "ND,0.5"), ""),
        (format_results("As,cut", "{},0.5", ",0.5"), "--detection-limit cut"),
        (format_results("As", "{}", "BDL"), "--detection-limit 0.5"),
        (format_results("As,note,LOD", "{},,0.5", ",Not Detected,0.5") + ",,0.5\n", "--left-censored note"),
    ],
)
def test_marks_for_non_detects(table, options, command):
    outcome = command("fit", "-", "--family", "lognormal", "--json", *options.split(), stdin=table)
    assert get_mles(outcome) == pytest.approx([-0.058, 1.034], abs=1e-3)


@pytest.mark.parametrize(
    "table",
    [
        format_results("As", "{}", "ND"),
        format_results("As", "{}", "<LOD"),
        format_results("As,limit", "{},0.5", ",0.5"),
    ],
)
def test_a_non_detect_is_never_suggested_as_missing(table, command):
    status, _, stderr = command("fit", "-", stdin=table)
    assert status == 2
    assert "--detection-limit" in stderr
    assert "--missing" not in stderr


def test_a_blank_can_be_declared_missing_and_an_unused_remark_is_named(command):
    table = format_results("As,MDL", "{},0.5", ",0.5")
    assert command("fit", "-", "--detection-limit", "none", "--json", stdin=table).json()["n"] == 4
    assert (
        "--left-censored remark"
        in command("fit", "-", stdin=format_results("remark,As", ",{}", "<,0.5")).stderr
    )


@pytest.mark.parametrize("options", [[], ["--column", "flow"]])
def test_a_gauge_record(options, command):
    rows = "".join(f"X\t200{year}-03-02\t{flow}\n" for year, flow in enumerate([410, 380, 520]))
    table = "# gauge\n#\n#\tsite\tits number\nsite\tdate\tflow\n15s\t10d\t8s\n" + rows
    assert get_mles(command("fit", "-", "--json", *options, stdin=table))[0] == pytest.approx(1310 / 3)


def test_two_spellings_of_a_label_can_be_merged(command):
    table = "team,won\nbilling,1\nBilling,0\nbilling,1\nbilling.,1\nCaf\u00e9,1\nCafe\u0301,0\nA+,1\nA-,0\n"

    def trials(*options):
        actual = command("rate", "-", "--successes", "won", "--by", "team", "--json", *options, stdin=table)
        return {group["group"]: group["trials"] for group in actual.json()["groups"]}

    assert trials() == {"billing": 2, "Billing": 1, "billing.": 1, "Café": 2, "A+": 1, "A-": 1}
    assert trials("--merge-labels") == {"billing": 4, "Café": 2, "A+": 1, "A-": 1}


def test_a_limit_is_used_for_its_own_column_only(command):
    table = "As,As_LOD,Pb\n1.4,0.5,2\n,0.5,\n2.2,0.5,4\n0.9,0.5,3\n"
    counts = [
        command("fit", "-", "--column", name, "--json", stdin=table).json()["n"] for name in ("As", "Pb")
    ]
    assert counts == [4, 3]
    assert (
        "--detection-limit none"
        in command("fit", "-", "--column", "Pb", stdin=table.replace("As_", "")).stderr
    )


@pytest.mark.parametrize("cell", ["{}±1", "{} +/- 2", "~{}", "USD {}", "(${})", "{}*"])
def test_a_column_of_decorated_numbers_is_not_skipped_for_another(command, cell):
    table = "age,cost\n" + "".join(f"{age},{cell.format(age - 9)}\n" for age in (31, 45, 22))
    assert "several numeric columns" in command("fit", "-", stdin=table).stderr


def test_a_first_value_in_brackets_is_not_skipped_as_a_unit(command):
    assert "line 2" in command("fit", "-", stdin="price\n($5.20)\n$4.00\n$3.10\n").stderr
    assert command("fit", "-", "--json", stdin="price\n($)\n5.2\n4.0\n3.1\n").json()["n"] == 3


@pytest.mark.parametrize(("other_flags", "warns"), [(["", "J"], True), (["M", "F"], False)])
def test_a_column_of_laboratory_flags_is_reported(command, other_flags, warns):
    table = "lead,code\n1.4,{}\n0.5,U\n2.2,{}\n3.6,U\n".format(*other_flags)
    assert ("--left-censored code" in command("fit", "-", stdin=table).stderr) == warns


def test_an_input_is_not_replaced_by_way_of_a_directory_that_does_not_exist(command, tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n2\n4\n")
    assert "also an input" in command("fit", path, "-o", tmp_path / "absent" / ".." / "a.csv").stderr
    assert path.read_text() == "x\n1\n2\n4\n"


def test_a_file_beside_its_directory_is_rejected(command, tmp_path):
    pl.DataFrame({"x": [1.0, 2.0, 4.0]}).write_parquet(path := tmp_path / "part.parquet")
    assert command("fit", tmp_path, "--json").json()["n"] == 3
    assert "count twice" in command("fit", path, tmp_path).stderr
