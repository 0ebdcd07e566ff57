"""`Dataset.derive`: what it gives, and what it computes again."""

import io
import json
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, numbered_members, numbers_of, run_index, write_numbered, write_tar
from ultar_dataloader.cli import main

GOLDEN = REPOSITORY / "tests" / "golden"


def doubled(samples):
    return [{"double": 2 * int(sample["__key__"])} for sample in samples]


class Counting:
    def __init__(self, function=doubled):
        self.function, self.seen = function, []

    def __call__(self, samples):
        self.seen += [int(sample["__key__"]) for sample in samples]
        return self.function(samples)


def derive(dataset, function, out, batch_size=64, **options):
    """All functions count as the same, so that a test can see what is computed."""
    return dataset.derive(function, out, tag="test", batch_size=batch_size, **options)


def doubles_of(dataset):
    return {int(x["__key__"]): int(x["double"]) for x in dataset if "double" in x}


def assert_doubled(dataset, numbers):
    assert numbers_of(dataset) == list(numbers)
    assert doubles_of(dataset) == {number: 2 * number for number in numbers}


@pytest.fixture
def data(tmp_path):
    run_index(folder := write_numbered(tmp_path / "data", [10, 0, 7, 13]))
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_result_has_both_sides_and_a_second_run_reads_no_payload(data, out):
    before = {path: path.read_bytes() for path in data.glob("*.tar")}
    sizes = []
    derived = derive(ultar.Dataset(data), lambda x: sizes.append(len(x)) or doubled(x), out, 4)
    assert_doubled(derived, range(30))
    assert_doubled(pickle.loads(pickle.dumps(derived)), range(30))
    assert max(sizes) == 4 and before == {path: path.read_bytes() for path in before}
    assert all(part.rows is None for part in derived._view.parts)
    assert doubles_of(ultar.Dataset(out)) == doubles_of(derived)

    # With every header gone, any read of a row would fail.
    for path in before:
        path.write_bytes(bytes(path.stat().st_size))
    assert len(derive(ultar.Dataset(data), pytest.fail, out)) == 30


def test_only_new_and_changed_shards_and_lost_results_are_computed(data, out):
    derive(ultar.Dataset(data), doubled, out)
    first, _, third, _ = sorted(data.glob("*.tar"))
    write_tar(data / "more" / "a.tar", numbered_members(range(30, 33)))
    write_tar(first, numbered_members(range(10)), mtime=5)
    run_index(data)
    (out / third.name).unlink()
    function = Counting()
    derived = derive(ultar.Dataset(data), function, out)
    assert sorted(function.seen) == [*range(17), 30, 31, 32]
    assert doubles_of(derived) == {number: 2 * number for number in range(33)}


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"written":[0,10]', b'"written":[10,0]'), (b'"computed":[0,10]', b'"computed":"many"')],
)
def test_the_shard_of_a_damaged_note_is_computed_again(data, out, old, new):
    derive(ultar.Dataset(data), doubled, out)
    content = (out / "0000.tar").read_bytes()
    (out / "0000.tar").write_bytes(content.replace(old, new))
    function = Counting()
    assert_doubled(derive(ultar.Dataset(data), function, out), range(30))
    assert function.seen == list(range(10))
    assert len(ultar.Dataset(out)) == 30

    (out / "0000.tar").write_bytes(content.replace(b'"format":2', b'"format":3'))
    with pytest.raises(ultar.PackError, match="upgrade"):
        derive(ultar.Dataset(data), doubled, out)


@pytest.mark.parametrize("version", [1, 2])
def test_a_golden_folder_is_used_as_it_is_and_can_grow(data, out, version):
    shutil.copytree(GOLDEN / f"derived-{version}", out)
    (out / "ultar-derived").rename(out / ".ultar-derived")
    function = Counting()
    assert_doubled(derive(ultar.Dataset(data).select(range(4)), function, out), range(4))
    assert_doubled(derive(ultar.Dataset(data), function, out), range(30))
    assert function.seen == list(range(4, 30))
    with pytest.raises(ultar.PackError, match=r"another function.*tag='test'"):
        ultar.Dataset(data).select(range(4)).derive(doubled, out)


def test_a_shard_that_changed_behind_its_index_is_refused(data, out):
    derive(ultar.Dataset(data), doubled, out)
    write_tar(min(data.glob("*.tar")), numbered_members(range(40)))
    with pytest.raises(ultar.StaleIndexError):
        derive(ultar.Dataset(data), doubled, out)


def test_rows_without_a_result_stay_in_line_through_deletions_and_subsets(data, out):
    def some(samples):
        return [
            x if x["double"] < 10 or (x["double"] % 3 == 0 and x["double"] > 34) else None
            for x in doubled(samples)
        ]

    expected = {n: 2 * n for n in range(30) if n < 5 or (n % 3 == 0 and n > 17)}
    assert doubles_of(derive(ultar.Dataset(data), some, out)) == expected
    assert main(["delete", str(data), "000003", "000004", "000005", "000021"]) == 0
    derived = derive(ultar.Dataset(data), pytest.fail, out)
    assert numbers_of(derived) == [n for n in range(30) if n not in (3, 4, 5, 21)]
    assert doubles_of(derived) == {n: x for n, x in expected.items() if n not in (3, 4, 21)}
    picked = derive(ultar.Dataset(data).select([25, 0, 0, 20]), pytest.fail, out)
    assert [x.get("double") for x in picked] == [None, b"0", b"0", b"48"]


def test_subsets_share_a_folder_and_each_row_is_computed_once(data, out):
    dataset, function = ultar.Dataset(data), Counting()
    assert_doubled(derive(dataset.select([29, 3, 3, 12]), function, out), [29, 3, 3, 12])
    assert_doubled(derive(dataset, function, out), range(30))
    assert sorted(function.seen) == list(range(30))


def test_a_chain_computes_what_a_correction_or_a_new_shard_touches(data, out, tmp_path):
    def chain(function):
        return derive(derive(ultar.Dataset(data), doubled, out), function, tmp_path / "again")

    def again(samples):
        return {"again": [x["double"] + x["txt"] for x in samples]}

    chain(again)
    write_tar(data / "0.tar", numbered_members([99]))
    (tmp_path / "fix.csv").write_text("key,txt\n000012,fixed\n")
    assert main(["commit", str(data), "--overlay", str(tmp_path / "fix.csv")]) == 0
    function = Counting(again)
    assert chain(function).select([13])[0]["again"] == b"24fixed"
    assert sorted(function.seen) == [12, 99]


def test_values_are_written_as_a_writer_writes_them_and_replace_the_sources(data, out):
    fields = {"txt": "é", "n": np.float32(0.5), "j": {"a": [1]}, "tok": np.arange(3, dtype="u2")}
    sample = ultar.Dataset(data).derive(lambda x: [fields | {"no": None}] * len(x), out)[29]
    assert (sample["txt"], sample["n"], sample["j"]) == ("é".encode(), b"0.5", b'{"a":[1]}')
    assert np.load(io.BytesIO(sample["tok"])).dtype == "u2" and "no" not in sample


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: doubled(x)[1:], "9 results for 10 samples"),
        (lambda x: {"a": [1]}, "no list of 10 results as 'a'"),
        (lambda x: None, "gave NoneType"),
        (lambda x: [b"a"] * len(x), "gave bytes for '000000'"),
        (lambda x: x[::-1], "'000009' in the place of '000000'"),
    ],
)
def test_wrong_results_are_refused_and_nothing_is_left(data, out, function, words):
    with pytest.raises(ultar.PackError, match=words):
        derive(ultar.Dataset(data), function, out)
    assert [path.name for path in out.iterdir()] == [".ultar-derived"]


def test_no_shard_of_others_is_replaced(data, tmp_path):
    shutil.copytree(data, tmp_path / "copy")
    (tmp_path / "link").symlink_to(data)
    for folder in (data, data / "inside", tmp_path / "link", tmp_path, tmp_path / "copy"):
        with pytest.raises(ultar.PackError, match="choose a"):
            ultar.Dataset(data).derive(pytest.fail, folder)


def test_parts_cover_each_shard_once(data, out):
    function = Counting()
    assert derive(ultar.Dataset(data), function, out, part=(1, 2)) is None
    assert_doubled(derive(ultar.Dataset(data), function, out, part=(2, 2)), range(30))
    assert sorted(function.seen) == list(range(30))


def test_keys_with_dots_and_shards_with_one_name_get_their_own_results(tmp_path, out):
    for name in "ab":
        write_tar(tmp_path / name / "0.tar", {f"{name}.1.wav": b"", f"{name}.2.wav": b""})
    dataset = ultar.Dataset([tmp_path / "a", tmp_path / "b"], key_rule="last-dot")
    derived = dataset.derive(lambda x: [{"emb.txt": y["__key__"]} for y in x], out)
    assert [x["emb.txt"] for x in derived] == [b"a.1", b"a.2", b"b.1", b"b.2"]


@pytest.mark.parametrize(
    "kind", ["threads", "processes", pytest.param("dask", marks=pytest.mark.full)]
)
def test_an_executor_computes_the_shards(data, out, kind, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{REPOSITORY}/tests/writing:{REPOSITORY}/tests")
    if kind == "dask":
        distributed = pytest.importorskip("distributed")
        options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
            derived = derive(ultar.Dataset(data), doubled, out, executor=client.get_executor())
    else:
        spawn = get_context("spawn")
        with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(2, spawn) as pool:
            derived = derive(ultar.Dataset(data), doubled, out, executor=pool)
    assert_doubled(derived, range(30))


def test_documents_are_packed_tokenized_across_a_kill_filtered_and_streamed(tmp_path):
    def run(*words):
        command = [sys.executable, REPOSITORY / "examples" / "prepare_text.py", tmp_path, *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    killed = run("--die-after", "1200")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    report = json.loads(run().stdout)
    shard_rows = max(report["rows"] for report in ultar.index(tmp_path / "shards"))
    assert 2000 - 1200 <= report["tokenized"] <= 2000 - 1200 + shard_rows < 2000
    lines = (tmp_path / "docs.jsonl").read_text().splitlines()
    lengths = [len(json.loads(line)["text"].split()) for line in lines]
    kept = [length for length in lengths if 20 <= length <= 200]
    assert (report["documents"], report["tokens"]) == (len(kept), sum(kept))


def test_the_sources_metadata_shows_through_also_where_no_row_has_a_result(data, out):
    run_index(data, "--meta-rule", ".json:.n")
    derived = ultar.Dataset(data).derive(lambda x: [{"a": 1}] + [None] * (len(x) - 1), out)
    assert derived.metadata("n").tolist() == list(range(30))
    assert derived.select([1, 2]).metadata("n").tolist() == [1, 2]


def test_a_store_can_be_the_source(data, out, tmp_path):
    assert (
        main(["delete", str(data), "000003"]) == main(["push", str(data), str(tmp_path / "s")]) == 0
    )
    assert_doubled(ultar.Dataset(tmp_path / "s").derive(doubled, out), [0, 1, 2, *range(4, 30)])
