"""Stored results become the tables and plots of the docs."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from benchmarks.__main__ import main
from benchmarks.harness import record
from benchmarks.harness.model import Metric, Results
from benchmarks.harness.record import Record, RecordError, Setup
from benchmarks.harness.workspace import Workspace
from benchmarks.report import headline, pages, terminal
from benchmarks.report.wording import factor, number

from benchmarks import suite
from support import REPOSITORY

SETUP = Setup(machine="an abacus", versions="tar 1", command="python -m benchmarks --write")
CASES = suite.cases(Workspace(data=REPOSITORY, scratch=REPOSITORY, scale=1))
SVG = "{http://www.w3.org/2000/svg}"


def timed(*seconds, megabytes=5):
    return [{Metric.SECONDS: each, Metric.PEAK_BYTES: megabytes * 10**6} for each in seconds]


def record_of(runs_by_case):
    stored = Record(scale=1)
    for name, runs in runs_by_case.items():
        stored.put(name, Results(runs), SETUP)
    return stored


@pytest.fixture
def stored():
    runs = {
        "ultar": timed(1.0, 0.9, 1.4),
        "cat": timed(0.5, 0.5, 0.5),
        "GNU tar": timed(8, 8, 8, megabytes=2),
        "GNU tar -b 2048": timed(4, 4, 4, megabytes=3),
        "wds2idx": timed(0.8, megabytes=90),
    }
    return record_of({"index/text/warm": runs})


def block(stored, root, name, page=pages.PERFORMANCE):
    text = pages.rendered(stored, root)[root / page]
    return re.search(f"(?s)<!-- figures: {name} -->\n(.*?)<!-- /figures -->", text)[1]


def test_the_committed_docs_match_the_stored_results():
    if not (REPOSITORY / pages.RESULTS).exists():
        pytest.skip("no results are stored yet")
    stored = record.load(REPOSITORY / pages.RESULTS)
    assert stored.scale == 1
    assert set(stored.results) <= {case.name for case in CASES}
    for path, text in pages.rendered(stored, REPOSITORY).items():
        assert path.read_text() == text, f"{path} needs `python -m benchmarks --render`"


def scorecard(stored):
    return terminal.scorecard(pages.with_cases(stored))


def test_an_area_shows_the_median_and_the_best_peer_or_else_a_baseline(stored, tmp_path):
    stored.put("index/text/cold", Results({"ultar": timed(1), "cat": timed(2)}), SETUP)
    assert block(stored, tmp_path, "indexing").splitlines()[2:] == [
        "| indexing `text`, warm | 1 s | wds2idx | 0.8 |",
        "| indexing `text`, cold | 1 s | *cat* | 2 |",
    ]


def test_cases_without_results_leave_no_trace(stored, tmp_path):
    stored.put("switch/small", Results(left_out={"ultar": "absent"}), SETUP)
    names = {*pages.AREAS, "growth", "node"} - {"indexing"}
    assert {block(stored, tmp_path, name) for name in names} == {""}


def test_show_prints_every_stored_figure_and_verdict_and_writes_nothing(stored, tmp_path, capsys):
    stored.put("plans/bins/1", Results({"ultar": [{Metric.PERCENT_WASTED: 0.164}]}), SETUP)
    record.save(stored, tmp_path / pages.RESULTS)
    assert main(["--show", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "| GNU tar | 8.000 s | 2.0 MB | 3 | 0% |" in text
    assert "| Tool | Percent wasted | Runs |\n|---|---|---|\n| ultar | 0.164 | 1 |" in text
    assert "| at most 1.8 times the time of cat | 2 | **missed** |" in text
    assert [path.name for path in tmp_path.iterdir()] == ["benchmarks"]
    main(["--show", str(tmp_path), "--only", "plans/bins/1"])
    assert "GNU tar" not in capsys.readouterr().out


def test_targets_are_met_missed_or_not_measured(stored):
    text = scorecard(stored)
    assert "| at most 1.8 times the time of cat | 2 | **missed** |" in text
    assert "| at least 3 times as fast as GNU tar at its best | 4 | met |" in text
    assert "| at most 32 index bytes a row |  | not measured |" in text
    assert text.startswith("1 of ")


def test_a_target_is_not_met_because_a_peers_better_setting_failed(stored):
    results = stored.results["index/text/warm"]
    del results.runs["GNU tar -b 2048"]
    assert "3 times as fast as GNU tar at its best | 8 | met |" in scorecard(stored)
    results.failed["GNU tar -b 2048"] = "a crash"
    assert "3 times as fast as GNU tar at its best |  | not" in scorecard(stored)


def test_a_narrow_miss_is_not_rounded_to_its_bound():
    stored = record_of({"index/text/warm": {"ultar": timed(1.8004), "cat": timed(1)}})
    assert "| 1.8004 | **missed** |" in scorecard(stored)


def test_a_shared_target_shows_its_worst_case_and_needs_them_all():
    runs = {case.name: {"ultar": timed(1)} for case in CASES if case.name.startswith("index/")}
    runs["index/image/cold"] = {"ultar": timed(1) + timed(1) + timed(1, megabytes=12)}
    row = "| indexing, at worst | at most 10 MB of memory | "
    assert f"{row}12 | **missed** |" in scorecard(record_of(runs))
    del runs["index/video/slow"]
    assert f"{row} | not measured |" in scorecard(record_of(runs))


def test_losses_in_speed_and_memory_are_listed(stored, tmp_path):
    rates = {"ultar": 100, "the bare loop": 90, "itar": 300}
    runs = {name: [{Metric.ROWS_PER_SECOND: rate}] for name, rate in rates.items()}
    stored.put("read/text/warm/shuffled", Results(runs), SETUP)
    stored.put("index/text/cold", Results({"ultar": timed(1), "cat": timed(2)}), SETUP)
    assert block(stored, tmp_path, "losses").splitlines()[2:] == [
        "| wds2idx | indexing `text`, warm (0.8) |",
        "| itar | reading `text`, warm, shuffled (0.33) |",
        "",
        "| Baseline | Beats Ultar at |",
        "|---|---|",
        "| cat | indexing `text`, warm (0.5) |",
        "",
        "Peers need less memory in some cases: GNU tar in 1 of 1.",
    ]


def test_the_headline_names_the_best_peer_even_when_it_wins(stored, tmp_path):
    text = block(stored, tmp_path, "headline", pages.README)
    assert "1 s; 0.8 times the speed of the best peer (wds2idx); 0.5 times that of cat" in text


def test_other_machines_and_failures_are_named(stored, tmp_path):
    other = replace(SETUP, machine="a loom", versions="tar 1, fio 2")
    stored.put("index/text/cold", Results(failed={"cat": "/a/path"}), SETUP)
    stored.put("import", Results(left_out={"numpy": "absent"}), other)
    assert block(stored, tmp_path, "setup").splitlines()[-5:] == [
        "- Machine: an abacus.",
        "- Versions: tar 1.",
        "- Measured on a loom with fio 2: `import`.",
        "- Failed in `index/text/cold`: cat.",
        "- Not available in `import`: numpy.",
    ]


def test_bars_start_at_zero_and_are_as_long_as_the_tool_is_fast(stored, tmp_path):
    text = pages.rendered(stored, tmp_path)[tmp_path / pages.PLOTS / "headline.svg"]
    _, *bars = ElementTree.fromstring(text).iter(f"{SVG}rect")
    bars = bars[:4]
    assert [bar.get("class") for bar in bars] == ["baseline", "peer", "ultar", "peer"]
    assert len({bar.get("x") for bar in bars}) == 1
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[2] for width in widths] == pytest.approx([2, 1.25, 1, 0.25], rel=0.01)


def test_every_case_with_results_has_a_place_and_every_target_a_figure(tmp_path):
    run = dict.fromkeys(Metric, 2.0)
    stored = record_of({c.name: {each.name: [run] for each in c.contenders} for c in CASES})
    assert len(stored.results) == len(CASES)
    assert set(headline.PLOTTED) <= set(stored.results)
    assert "not measured" not in scorecard(stored)
    assert all(block(stored, tmp_path, name) for name in [*pages.AREAS, "growth"])
    shown = terminal.stored_markdown(stored, pages.with_cases(stored))
    assert [case.name for case in CASES if f"## {case.name}\n" not in shown] == []


def test_writing_changes_only_what_is_between_the_markers(stored, tmp_path):
    readme = tmp_path / pages.README
    readme.write_text("Before\n<!-- figures: headline -->\nstale\n<!-- /figures -->\nAfter\n")
    pages.write(stored, tmp_path)
    text = readme.read_text()
    assert text.startswith("Before\n<!-- figures: headline -->\n| Work |")
    assert text.endswith(" |\n<!-- /figures -->\nAfter\n")
    assert "stale" not in text
    assert all(path.read_text() == due for path, due in pages.rendered(stored, tmp_path).items())


@pytest.mark.parametrize(
    "text",
    [
        "no markers",
        "<!-- figures: headline -->\nno end",
        "<!-- figures: headline -->\nprose\n<!-- figures: other -->\n<!-- /figures -->",
        "<!-- figures: headline -->\n<!-- /figures -->\n" * 2,
    ],
)
def test_a_page_with_broken_markers_is_left_alone(stored, tmp_path, text):
    (tmp_path / pages.README).write_text(text)
    with pytest.raises(RecordError, match=r"README\.md needs one line"):
        pages.write(stored, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_results_survive_storing_but_reasons_with_their_paths_do_not(stored, tmp_path):
    path = tmp_path / "results.json"
    stored.put("import", Results(failed={"numpy": "/a/path"}), replace(SETUP, machine="a loom"))
    record.save(stored, path)
    loaded = record.load(path)
    assert loaded.setups == stored.setups
    assert loaded.results["index/text/warm"] == stored.results["index/text/warm"]
    assert list(loaded.results["import"].failed) == ["numpy"]
    assert "/a/path" not in path.read_text()


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 2, "scale": 1, "setups": []}'])
def test_a_file_of_another_kind_is_refused(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(RecordError, match=r"results\.json holds no results"):
        record.load(tmp_path / "results.json")


def test_numbers_are_short_and_have_no_exponent():
    values = [0, 0.00012345, 0.654, 10, 1000, 542_345]
    assert list(map(number, values)) == ["0", "0.000123", "0.654", "10", "1,000", "542,000"]
    assert list(map(factor, [0.996, 1.04, 2.44, 132])) == ["0.996", "1.04", "2.4", "130"]
