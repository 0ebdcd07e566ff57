"""A result of `derive` belongs to its row's inputs, whoever else uses the folder."""

import contextlib
import multiprocessing
import os
import threading

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered, write_tar
from versions_support import overlay, run


class Upper:
    """Gives all of a sample's fields in upper case, and notes its key."""

    def __init__(self):
        self.seen = []

    def __call__(self, samples):
        self.seen += [int(sample["__key__"]) for sample in samples]
        return [{"upper": upper_of(sample)} for sample in samples]

    def computed(self, dataset, out):
        """The keys that it takes to derive the dataset, whose results must all be right."""
        self.seen = []
        derived = dataset.derive(self, out)
        assert [x["upper"] for x in derived] == list(map(upper_of, dataset))
        return sorted(self.seen)


def upper_of(sample):
    return b"|".join(x for name, x in sorted(sample.items()) if name[0] != "_").upper()


@pytest.fixture
def data(tmp_path):
    run("commit", folder := write_numbered(tmp_path / "data", [10, 10, 10]))
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_ranks_that_derive_at_once_all_get_the_same_results(data, tmp_path):
    fork = multiprocessing.get_context("fork")
    barrier, results = fork.Barrier(3), fork.SimpleQueue()

    def by_whom(samples):
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(0.2)
        return [{"own": f"{x['__key__']} {os.getpid()}"} for x in samples]

    def owners(rows, out):
        return {
            x["__key__"]: x["own"] for x in ultar.Dataset(data).select(rows).derive(by_whom, out)
        }

    for attempt in range(5):
        out = tmp_path / f"out-{attempt}"
        shares = [range(30), range(30), range(attempt, 30, 2)]
        ranks = [
            fork.Process(target=lambda x=x, at=out: results.put(owners(x, at))) for x in shares
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        assert [rank.exitcode for rank in ranks] == [0] * 3
        later = owners(range(30), out)
        assert all(value.startswith(key.encode()) for key, value in later.items())
        assert all(results.get().items() <= later.items() for _ in ranks)


def test_a_split_and_its_state_hold_when_another_is_derived(data, out):
    train, validation = ultar.Dataset(data).split([3, 1])
    stream = train.derive(Upper(), out).stream(shuffle=True)
    next(stream)
    state = stream.state_dict()
    stream.close()
    assert Upper().computed(validation, out) == numbers_of(validation)
    assert Upper().computed(ultar.Dataset(data), out) == []
    resumed = train.derive(Upper(), out).stream(shuffle=True)
    resumed.load_state_dict(state)
    assert list(resumed) == list(stream) != []
    assert len(ultar.Dataset(out)) == 30


def test_other_datasets_fields_and_tables_keep_their_own_results(data, out, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"key,word\n000001,{name}\n")
    datasets = [
        ultar.Dataset(data),
        ultar.Dataset(write_numbered(tmp_path / "other", [4], prefix="1")),
        ultar.Dataset(data, fields={"text": "txt"}),
        ultar.Dataset(data, fields={"text": "json"}),
        *(ultar.Dataset(data).join(tmp_path / f"{name}.csv") for name in "ab"),
    ]
    assert [len(Upper().computed(x, out)) for x in datasets] == [30, 4, 30, 30, 1, 1]
    assert [Upper().computed(x, out) for x in datasets] == [[]] * 6


def test_only_the_rows_whose_cells_or_overlays_have_changed_are_computed(data, out, tmp_path):
    def computed(**changed):
        captions = {f"{n:06d}": changed.get(f"row_{n}", "a cat") for n in reversed(range(30))}
        lines = [f"{key},{caption}\n" for key, caption in captions.items()]
        (tmp_path / "captions.csv").write_text("key,caption\n" + "".join(lines))
        return Upper().computed(ultar.Dataset(data).join(tmp_path / "captions.csv"), out)

    assert computed() == [*range(30)]
    assert computed(row_3="a dog") == [3]
    overlay(data, "key,txt\n000015,mended\n")
    assert computed(row_3="a dog") == [15]
    run("delete", data, "000004", "000016")
    assert computed(row_3="a dog") == []
    assert sorted(int(x["__key__"]) for x in ultar.Dataset(out)) == [*range(30)]


def test_an_edit_that_only_the_checksums_tell_is_computed_again(tmp_path, out):
    for ending in (b"a", b"b"):
        shard = write_tar(tmp_path / "data/0.tar", {"0.txt": bytes(600) + ending, "1.txt": b""})
        os.utime(shard, (ending[0], ending[0]))
        ultar.index(shard.parent, checksums=True)
        assert Upper().computed(ultar.Dataset(shard.parent), out) == [0, 1]
    os.utime(shard, (5, 5))
    assert Upper().computed(ultar.Dataset(shard.parent), out) == []


@pytest.mark.parametrize("is_own", [True, False], ids=["derived here", "derived elsewhere"])
def test_a_purge_erases_the_results_and_computes_nothing(data, out, tmp_path, monkeypatch, is_own):
    def chain():
        first = Upper().computed(ultar.Dataset(data), out)
        derived = ultar.Dataset(data).derive(Upper(), out)
        function = Upper()
        derived.derive(function, tmp_path / "second")
        return first + function.seen

    ultar.Dataset(data).select(range(0, 30, 3)).derive(Upper(), out)
    assert len(chain()) == 50
    if not is_own:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    for keys in (["000012", "000013"], ["000015"]):
        run("delete", data, *keys)
        run("purge", data, *[] if is_own else ["--derived", out, "--derived", tmp_path / "second"])
    content = b"".join(x.read_bytes() for x in tmp_path.glob("[os]*/*") if x.is_file())
    assert b"ROW 14" in content and not any(b"ROW %d" % n in content for n in (12, 13, 15))
    assert chain() == []
    assert "no folder of `derive`" in run("purge", data, "--derived", data, status=1)


def test_derived_numbers_are_metadata(data, out):
    def sizes(samples):
        return [{"width": n, "ratio": n / 2 if n else None} for n in numbers_of(samples)]

    derived = ultar.Dataset(data).derive(sizes, out).select(lambda ds: ds.metadata("width") < 3)
    assert derived.metadata("width").tolist() == [0, 1, 2]
    assert str(derived.metadata("ratio").tolist()) == "[nan, 0.5, 1.0]"
