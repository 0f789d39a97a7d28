import csv
import io
import json
from pathlib import Path

import polars as pl
import pytest

import posterity as po
from posterity.tables import byte_source

EXAMPLES = Path(__file__).parents[2] / "examples"
TICKETS, NEW = EXAMPLES / "tickets.csv", EXAMPLES / "new_tickets.csv"


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def model(command, tmp_path):
    path = tmp_path / "tickets.model"
    assert command("train", TICKETS, "--text", "message", "--label", "team", "-o", path).status == 0
    return path


@pytest.mark.parametrize("plain", [True, False])
def test_training_in_batches_equals_the_library(command, tmp_path, monkeypatch, plain):
    monkeypatch.setattr(byte_source, "BATCH_BYTES", 3000)
    options = [
        "--text",
        "message",
        "--label",
        "TEAM",
        "-o",
        tmp_path / "model",
        "--json",
        *["--plain"] * plain,
    ]
    output = command("train", TICKETS, NEW, *options).json()
    table = pl.concat([pl.read_csv(TICKETS), pl.read_csv(NEW)])
    expected = (po.NaiveBayes() if plain else po.TextClassifier()).fit(table["message"], table["team"])
    assert output["n"] == len(table) and output["loo_accuracy"] == getattr(expected, "loo_accuracy_", None)
    assert (
        po.load(tmp_path / "model").predict_proba(table["message"])
        == expected.predict_proba(table["message"])
    ).all()
    actual = parse_csv(command("predict", tmp_path / "model", TICKETS, NEW).stdout)
    assert [int(row["id"]) for row in actual] == table["id"].to_list()
    assert [row["predicted"] for row in actual] == expected.predict(table["message"]).tolist()
    scored = command("evaluate", tmp_path / "model", TICKETS, NEW, "--json").json()
    assert scored["accuracy"] == expected.score(table["message"], table["team"])


def test_top_and_threshold(command, model, tmp_path):
    out = tmp_path / "out.csv"
    assert command("predict", model, NEW, "--top", 9, "--min-probability", 0.8, "-o", out).status == 0
    actual = parse_csv(out.read_text())
    assert list(actual[0])[:6] == ["id", "message", "team", "predicted", "probability", "predicted_2"]
    flags = {
        (float(row["probability"]) < 0.8, float(row["familiarity"]) < 0.05, row["predicted"] == "")
        for row in actual
    }
    assert {(False, False, False), (True, False, True), (False, True, True)} <= flags
    assert all(is_blank == (unlikely or is_unfamiliar) for unlikely, is_unfamiliar, is_blank in flags)
    assert sum(float(value) for name, value in actual[0].items() if "probability" in name) == pytest.approx(
        1, abs=1e-5
    )
    assert "new_predicted" in parse_csv(command("predict", model, out).stdout)[0]


def test_rows_with_no_known_word_are_kept_and_counted(command, model):
    piped = "n,body\n1,zebra\n2,\n3,Où est my parcel\n"
    process = command("predict", model, "-", stdin=piped)
    assert [row["predicted"] for row in parse_csv(process.stdout)] == ["billing", "billing", "delivery"]
    assert "no word was known in 2 texts" in process.stderr
    output = command("predict", model, "-", "--json", stdin=piped).json()
    assert output["predictions"][2]["body"] == "Où est my parcel" and len(output["warnings"]) == 1
    assert "no word was known" in command("explain", model, "zebra").stdout


def test_labels_and_texts_stay_text(command, tmp_path):
    labels = ["007", "NA", "None", "=1+1", "<b>$x_[$[/b]"]
    pl.DataFrame({"text": [f"@word{i} x{i}" for i in range(5)], "label": labels}).write_csv(
        tmp_path / "in.csv"
    )
    assert command("train", tmp_path / "in.csv", "-o", tmp_path / "model").status == 0
    actual = parse_csv(command("predict", tmp_path / "model", tmp_path / "in.csv").stdout)
    assert [row["predicted"] for row in actual] == [*labels[:3], "'=1+1", labels[4]]
    assert actual[0]["text"] == "'@word0 x0"
    process = command("evaluate", tmp_path / "model", tmp_path / "in.csv", "--report", tmp_path / "page.html")
    assert labels[4] in process.stdout and "<b>$" not in (tmp_path / "page.html").read_text()


def test_plots(command, model, tmp_path):
    output = command("explain", model, "charged", "twice", "--json", "--plot", tmp_path / "why.png").json()
    assert output["label"] == "billing" and output["evidence"]["charged"] > 0
    assert command("explain", model, "-", "--json", stdin="charged twice").json() == output
    assert "95% interval" in command("evaluate", model, NEW, "--plot", tmp_path / "score.png").stdout
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("why.png", "score.png"))


def test_json_lines_keep_their_cells(command, model, tmp_path):
    rows = [
        {"id": 7, "ok": True, "tags": ["a"], "message": "my parcel is late"},
        {"id": "x", "ok": None, "tags": {}, "message": "refund"},
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert command("predict", model, tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl").status == 0
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert written == command("predict", model, tmp_path / "in.jsonl", "--json").json()["predictions"]
    assert [{key: row[key] for key in rows[0]} for row in written] == rows and written[0][
        "predicted"
    ] == "delivery"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_through_every_command(command, make_table, tmp_path, suffix):
    (frame, labels), data, model = make_table(300), tmp_path / f"rows.{suffix}", tmp_path / "model"
    frame, weights = frame.drop("vector") if suffix == "csv" else frame, [1.0, 2.5] * 150
    getattr(frame.with_columns(team=labels, w=pl.Series(weights)), f"write_{suffix}")(data)
    features = [word for name in frame.columns[2:] for word in ("--feature", name)]
    options = ["--text", "subject", "--text", "BODY", *features, "--label", "team", "--weights", "w"]
    expected = po.TextClassifier().fit(frame, labels, weights)
    assert command("train", data, *options, "-o", model, "--json").json()["kinds"] == expected.kinds_
    actual = parse_csv(command("predict", model, data).stdout)
    assert [float(row["probability"]) for row in actual] == pytest.approx(
        expected.predict_proba(frame).max(axis=1), abs=1e-4
    )
    assert command("evaluate", model, data, "--json").json()["accuracy"] == expected.score(frame, labels)
    assert command("shares", model, data, "--json").json()["n"] == 300
    suspects = command("suspects", model, data, "--weights", "w", "--json").json()["suspects"]
    assert [row["row"] - 1 for row in suspects] == expected.suspects(frame, labels, weights)["row"].to_list()
    assert {"plan = pro", "seats = 3"} < set(
        command("explain", model, "body=b1 b2", "Plan=pro", "seats=3", "--json").json()["evidence"]
    )
    assert "given twice" in command("explain", model, "plan=pro", "plan=free").stderr
    output = command("train", data, *options, "--kind", "plan=text", "-o", model).stdout
    assert ["plan", "text"] in map(str.split, output.splitlines())


def test_update_adds_rows_to_a_model_whose_labels_are_numbers(command, tmp_path):
    po.NaiveBayes().fit(["aa", "bb"], [1, 2]).save(path := tmp_path / "model")
    (tmp_path / "new.csv").write_text("text,label\ncc,2\ncc dd,2\n")
    assert command("train", tmp_path / "new.csv", "--update", path, "-o", tmp_path / "next").status == 0
    assert po.load(path).class_count_.tolist() == [1, 1]
    assert command("train", tmp_path / "new.csv", "--update", path, "--json").json()["classes"] == {
        "1": 1,
        "2": 3,
    }
    assert (
        po.load(path).predict(["cc"]).tolist() == po.load(tmp_path / "next").predict(["cc"]).tolist() == [2]
    )


def test_mistakes_suspects_and_priors(command, model, tmp_path):
    output = command("evaluate", model, NEW, "--mistakes", tmp_path / "wrong.csv", "--json").json()
    wrong = parse_csv((tmp_path / "wrong.csv").read_text())
    assert len(wrong) == round((1 - output["accuracy"]) * output["n"]) > 0 and all(
        row["team"] != row["predicted"] for row in wrong
    )
    assert output["majority_accuracy"] < output["macro_f1"] < 1
    process = command(
        "suspects", TICKETS, "--text", "message", "--label", "team", "-o", tmp_path / "check.csv"
    )
    listed, tickets = parse_csv((tmp_path / "check.csv").read_text()), pl.read_csv(TICKETS)
    assert f"For {len(listed)} of" in process.stdout
    assert [int(row["id"]) for row in listed] == tickets["id"][
        po.load(model).suspects(tickets["message"], tickets["team"])["row"]
    ].to_list()
    prior = [
        word
        for label in po.load(model).classes_
        for word in ("--prior", f"{label}={100 * (label == 'billing')}%")
    ]
    assert {row["predicted"] for row in parse_csv(command("predict", model, NEW, *prior).stdout)} == {
        "billing"
    }


def test_invalid_arguments_print_one_error(command, model, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("text,label\naa,x\nbb,x\n")
    for words, message in [
        (["train", TICKETS, "-o", model], "--text and --label"),
        (["train", TICKETS, "--text", "body", "--label", "team", "-o", model], "message"),
        (["train", TICKETS, "--text", "team", "--label", "team", "-o", model], "both"),
        (["train", data, "-o", model], "two classes"),
        (["train", data, "-o", data], "would be lost"),
        (["train", data, "-o", tmp_path / "no" / "model"], "directory"),
        (["train", data, "--alpha", 2, "-o", model], "--plain"),
        (["train", data], "-o"),
        (["train", data, "--text", "text", "--feature", "text", "-o", model], "twice"),
        (["train", data, "--kind", "text=word", "-o", model], "no kind"),
        (["train", data, "--update", model, "--plain"], "leave out --plain"),
        (["predict", model, data, "--text", "text", "--text", "label"], "once for each"),
        (["predict", model, data, "--prior", "billing"], "spam=0.1"),
        (["evaluate", model, data, "--mistakes", data], "would be lost"),
        (["suspects", model], "name the file"),
        (["shares", Path(__file__).parent / "version_1" / "plain.model", data], "without --plain"),
        (["shares", Path(__file__).parent / "version_1" / "tuned.model", data], "train it again"),
        (["predict", data, model], "not a posterity model"),
        (["predict", model, data, "-o", model], "would be lost"),
        (["predict", model, data, "--top", 0], "--top"),
        (["predict", model, data, "--min-probability", 80], "from 0 to 1"),
        (["evaluate", tmp_path / "absent", data], "cannot read"),
    ]:
        process = command(*words)
        assert process.status == 2 and message in process.stderr and not process.stdout, process.stderr
    assert len(po.load(model).classes_) == 4


def test_a_stray_cell_among_dates_names_the_kind_option(command, tmp_path):
    rows = "".join(f"hi there,2021-03-{day:02},{day % 2}\n" for day in range(1, 20))
    (tmp_path / "rows.csv").write_text(f"text,day,label\n{rows}hello,unknown,1\n")
    arguments = "train", tmp_path / "rows.csv", "--text=text", "--feature=day", "-o", tmp_path / "model"
    assert "--kind day=category" in command(*arguments).stderr
    assert command(*arguments, "--kind", "day=category").status == 0
