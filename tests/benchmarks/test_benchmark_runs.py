"""The command measures, stores case by case, and keeps trial runs out of the docs."""

import signal
from dataclasses import replace

import pytest
from benchmarks.__main__ import main
from benchmarks.harness import machine, record, storage
from benchmarks.harness.model import Case, Contender, Metric, UnavailableError
from benchmarks.harness.workloads import NFS
from benchmarks.harness.workspace import Workspace
from benchmarks.interfaces import cases as interfaces
from benchmarks.report import pages

from benchmarks import suite
from support import REPOSITORY


@pytest.fixture(autouse=True)
def _quick_and_contained(monkeypatch):
    monkeypatch.setattr(machine, "PROGRAMS", {"GNU tar": machine.PROGRAMS["GNU tar"]})
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def outcomes(monkeypatch):
    """Three cases, each of which takes the seconds, or raises the error, that is set here."""
    outcomes = {"index/a": 1, "index/b": 2, "index/c": 3}

    def case(name):
        def measure():
            if isinstance(outcomes[name], BaseException):
                raise outcomes[name]
            return {Metric.SECONDS: outcomes[name]}

        return Case(name, name, [Contender("ultar", measure)], [])

    monkeypatch.setattr(suite, "cases", lambda workspace, io=None: list(map(case, outcomes)))
    return outcomes


def seconds_in(root):
    results = record.load(root / pages.RESULTS).results
    return {name: each.values("ultar", Metric.SECONDS) for name, each in results.items()}


def write(root, *arguments):
    return main(["--repeat", "1", "--write", str(root), *arguments])


def test_a_rerun_replaces_only_its_case(outcomes, tmp_path):
    assert write(tmp_path) == 0
    outcomes.update(dict.fromkeys(outcomes, 9))
    assert write(tmp_path, "--only", "/b") == 0
    assert seconds_in(tmp_path) == {"index/a": [1], "index/b": [9], "index/c": [3]}
    assert "| index/b | 9 s |" in (tmp_path / pages.PERFORMANCE).read_text()


def test_an_interrupted_run_keeps_its_cases_and_resumes(outcomes, tmp_path):
    outcomes["index/b"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path)
    assert "| index/a | 1 s |" in (tmp_path / pages.PERFORMANCE).read_text()
    outcomes.update(dict.fromkeys(outcomes, 9))
    assert write(tmp_path, "--resume") == 0
    assert seconds_in(tmp_path) == {"index/a": [1], "index/b": [9], "index/c": [9]}


def test_a_failing_case_costs_no_other_and_is_tried_again(outcomes, tmp_path, capsys):
    outcomes["index/b"] = OSError("the disk is full")
    assert write(tmp_path) == 1
    assert "the disk is full" in capsys.readouterr().out
    assert seconds_in(tmp_path) == {"index/a": [1], "index/b": [], "index/c": [3]}
    outcomes.update(dict.fromkeys(outcomes, 9))
    assert write(tmp_path, "--resume") == 0
    assert seconds_in(tmp_path) == {"index/a": [1], "index/b": [9], "index/c": [3]}


def test_rendering_measures_nothing_and_gives_the_same_pages(outcomes, tmp_path):
    write(tmp_path)
    page = tmp_path / pages.PERFORMANCE
    text = page.read_text()
    page.unlink()
    outcomes.update(dict.fromkeys(outcomes, KeyboardInterrupt()))
    assert main(["--render", str(tmp_path)]) == 0
    assert page.read_text() == text


def test_contenders_take_turns_and_slow_ones_wait_to_be_asked(monkeypatch):
    calls = []

    def contender(name, **options):
        return Contender(name, lambda: calls.append(name) or {Metric.SECONDS: 1}, **options)

    contenders = [
        contender("u"),
        contender("p", is_peer=True),
        contender("o", is_peer=True, runs_once=True),
        contender("s", is_peer=True, runs_once=True, is_optional=True),
    ]
    monkeypatch.setattr(suite, "cases", lambda workspace, io: [Case("a", "a", contenders, [])])
    for flags, due in [([], "upoupup"), (["--slow-peers"], "uposupup"), (["--no-peers"], "uuu")]:
        calls.clear()
        main(flags)
        assert "".join(calls) == due


@pytest.mark.parametrize("flags", [["--scale", "0.01"], ["--no-peers"], ["--io", "threads"]])
@pytest.mark.parametrize("root", [[], [str(REPOSITORY / "docs/..")]])
def test_a_trial_run_may_not_write_the_real_docs(flags, root, capsys):
    # Should the refusal ever fail, no case matches, and so nothing is written.
    with pytest.raises(SystemExit):
        main([*flags, "--only", "no such case", "--write", *root])
    assert f"take no figures from a run with {' '.join(flags)}" in capsys.readouterr().err


def test_results_of_two_scales_do_not_mix(outcomes, tmp_path, capsys):
    write(tmp_path, "--scale", "0.5")
    with pytest.raises(SystemExit):
        write(tmp_path)
    assert "is from --scale 0.5, not 1" in capsys.readouterr().err


def test_real_cases_run_on_small_data_and_reach_the_docs(tmp_path):
    only = "index/text/warm|read/text/warm/(in-order|columns)|growth/text"
    flags = ["--data", str(tmp_path / "data"), "--scale", "0.001", "--no-peers", "--only", only]
    assert write(tmp_path, *flags) == 0
    results = record.load(tmp_path / pages.RESULTS).results
    assert len(results) == 4
    assert all(each.runs and not each.left_out for each in results.values())
    assert "Reading text, warm, in order" in (tmp_path / pages.PLOTS / "reading.svg").read_text()


def test_on_slow_storage_links_to_one_file_share_no_cache(tmp_path):
    workspace = Workspace(data=tmp_path, scratch=tmp_path / "scratch", scale=1)
    shards = workspace.shards(replace(NFS, shard_count=4, rows_per_shard=5, distinct_count=1))
    assert len({path.stat().st_ino for path in shards.paths}) == 1

    def read_all(folder):
        for path in shards.paths:
            assert (folder / path.name).read_bytes() == path.read_bytes()
        return {}

    try:
        figures = storage.slow(shards, read_all)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert figures[Metric.BYTES_READ] == shards.total_bytes


def test_the_token_cases_run_on_small_data(tmp_path):
    only = "tokens/(windows|disk|convert|billion)/usual"
    flags = ["--data", str(tmp_path / "data"), "--scale", "0.001", "--no-peers", "--only", only]
    assert write(tmp_path, *flags) == 0
    results = record.load(tmp_path / pages.RESULTS).results
    assert len(results) == 4
    assert all(each.runs and not each.left_out for each in results.values())
    assert results["tokens/windows/usual"].values("ultar", Metric.ROWS) == [500_000 // 2048]


def test_the_archive_cases_run_on_small_data(tmp_path):
    only = "archives/gzip/(blocks|index)/text"
    flags = ["--data", str(tmp_path / "data"), "--scale", "0.001", "--no-peers", "--only", only]
    assert write(tmp_path, *flags) == 0
    results = record.load(tmp_path / pages.RESULTS).results
    assert results["archives/gzip/blocks/text"].values("ultar", Metric.ROWS) == [16]
    assert results["archives/gzip/index/text"].runs.keys() == {"ultar", "`tar -tzf`"}


def test_the_switch_cases_run_on_small_data(tmp_path):
    only = "switch/(small|resume)"
    assert write(tmp_path, "--data", str(tmp_path / "data"), "--scale", "0.02", "--only", only) == 0
    results = record.load(tmp_path / pages.RESULTS).results
    for name in ("ultar", "webdataset"):
        assert results["switch/small"].values(name, Metric.ROWS) == [480]
    assert results["switch/resume"].runs.keys() == {"ultar", "webdataset"}


@pytest.mark.full
def test_the_interface_cases_run_on_small_data_and_show_the_worst_first(
    tmp_path, monkeypatch, capsys
):
    # The mount and the commands start a process for each pair, so few of them run here.
    monkeypatch.setattr(interfaces, "COMMANDS", {"extract": ["version"]})
    readers = {name: interfaces.INTERFACES[name] for name in ("stream", "dataset.get", "Lua")}
    monkeypatch.setattr(interfaces, "INTERFACES", readers)
    flags = ["--data", str(tmp_path / "data"), "--scale", "0.01", "--only", "interfaces/small"]
    assert write(tmp_path, *flags) == 0
    results = record.load(tmp_path / pages.RESULTS).results["interfaces/small/reading"]
    assert len(results.runs) == 13 + 9 + 1
    assert results.values("stream, tar", Metric.TIMES_SLOWER) == [1]
    worst = min(results.runs, key=lambda name: results.figure(name, Metric.ROWS_PER_SECOND))
    assert f"---|\n| {worst} |" in capsys.readouterr().out
    assert "interfaces/" not in (tmp_path / pages.PERFORMANCE).read_text()
