import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner

from replay.bench.command import bench
from replay.bench.rows.ics_protocols import folds, thinned
from replay.bench.rows.methods import Judged
from replay.bench.rows.scoreboard import top
from stream_ad.errors import UserError
from stream_ad.model.tasks import Task
from stream_ad.telemetry.labelled import LabelledTable
from tests.model.support import frame, write_table


def figures(*arguments):
    result = CliRunner().invoke(bench, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def numbered(count, anomalies, name="table"):
    return LabelledTable(name, frame(np.arange(count)[:, None]), np.arange(count) < anomalies)


def test_a_split_trains_on_normal_rows_that_it_does_not_test():
    task = Task.split(numbered(100, 20), 0.8, seed=0)
    assert len(task.test.rows) == 20
    assert task.normal.values.min() >= 20
    assert not np.intersect1d(task.normal.values, task.test.rows.values).size


def test_attacks_are_thinned_to_a_fifth():
    table = thinned(numbered(100, 60), seed=0)
    assert (len(table.rows), table.anomalous.sum()) == (50, 10)


def test_of_fifteen_files_ten_are_learnt_and_five_tested():
    splits = folds([numbered(2, 1, str(name)) for name in range(15)], seed=0)
    assert [(len(learnt), len(tested)) for learnt, tested in splits] == [(10, 5)] * 3
    assert len({it.name for _, tested in splits for it in tested}) == 15
    assert all(len({it.name for it in learnt + tested}) == 15 for learnt, tested in splits)


def test_tied_scores_do_not_profit_from_the_order_of_the_rows():
    flags = top(Judged(np.zeros(1000)), 0.2)
    assert flags.sum() == 200
    assert flags[:200].sum() < 70


def test_kdd99_reports_every_protocol(data, tmp_path):
    with gzip.open(data / "kdd99" / "kddcup.data_10_percent.gz") as file:
        (tmp_path / "kdd.csv").write_bytes(b"".join(file.readlines()[::25]))
    rows = figures("kdd99", tmp_path, "--seeds", 1, "--method", "stream-ad", "--method", "flag everything")
    ours, everything = (
        [it for it in rows if it["method"] == name] for name in ("stream-ad", "flag everything")
    )
    assert len({it["protocol"] for it in ours}) == 4
    assert min(it["auroc"] for it in ours) > 0.99
    assert ours[0]["f1"] > 0.96
    assert everything[0]["recall"] == 1
    assert everything[0]["precision"] == pytest.approx(0.2, abs=0.02)


def test_ics_reports_both_protocols_and_every_method(data, tmp_path):
    header, *lines = (data / "ics" / "data1_first527.csv").read_text().splitlines()
    for part in range(3):
        (tmp_path / f"data{part + 1}.csv").write_text("\n".join([header, *lines[part::3]]))
    rows = [it for it in figures("ics", tmp_path, "--seeds", 1, "--steps", 2) if "f1_sd" in it]
    assert len({(it["protocol"], it["method"]) for it in rows}) == 2 * 13
    assert all(0 <= it["auroc"] <= 1 for it in rows)


def test_tables_finds_plain_anomalies(tmp_path):
    table = write_table(tmp_path / "line.csv")
    ours, *_ = figures("tables", table, "--seeds", 2, "--steps", 30, "--method", "stream-ad")
    assert (ours["f1"], ours["f1_sd"]) == (1, 0)


def test_members_reports_regret_on_the_shipped_set():
    *tasks, mean = figures("members")
    assert len(tasks) == 23
    assert mean["against_best"] == pytest.approx(np.mean([it["against_best"] for it in tasks]))


def test_an_unlabelled_table_and_an_unknown_method_are_refused(tmp_path):
    (tmp_path / "plain.csv").write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(UserError, match="no label column"):
        figures("tables", tmp_path)
    with pytest.raises(UserError, match="choose from"):
        figures("tables", tmp_path, "--method", "magic")
