"""`--keys`: what it writes, and how it follows the shards."""

import math
import shlex
import shutil
import subprocess

import msgpack
import pytest

import ultar_dataloader as ultar
from format_reader import encode_segment, read_key_list
from support import BINARY, REPOSITORY, numbered_members, run_index, write_numbered, write_tar
from ultar_dataloader.util.temporaries import _host

GOLDEN = REPOSITORY / "tests" / "golden"


def add_shard(folder, name, numbers):
    return write_tar(folder / name, numbered_members(numbers))


def segments_in(folder):
    segments = read_key_list(folder)
    assert sorted(segments) == sorted(folder.glob("ultar.keys.*"))
    return list(segments.values())


def assert_all_found(*paths, **options):
    dataset = ultar.Dataset(paths, **options)
    keys = [sample["__key__"] for sample in dataset]
    assert [dataset.index_of(key) for key in keys] == list(range(len(dataset)))


def run_advice(error):
    words = shlex.split(str(error.value).split("`")[1])
    assert words[:2] == ["ultar-index", "--keys"]
    return run_index(*words[1:])


@pytest.mark.filterwarnings("ignore:.*has no rows")
@pytest.mark.parametrize("counts", [[1], [2], [256], [257], [700, 0, 1400]])
def test_a_full_build_is_one_segment_as_the_manual_describes_it(tmp_path, counts, backend):
    ultar.index(write_numbered(tmp_path, counts), keys=True, io=backend)
    ((path, shards),) = read_key_list(tmp_path).items()
    assert list(shards.values()) == [count for count in counts if count]
    keys = [b"%06d" % n for n in range(sum(counts))]
    assert path.read_bytes() == encode_segment(int(path.suffix[1:], 16), keys)
    assert_all_found(tmp_path, io=backend)


def test_the_golden_key_index_is_written_byte_for_byte_and_opens(tmp_path):
    golden = {path.name: path.read_bytes() for path in GOLDEN.glob("ultar.keys*")}
    for name in ("written", "copied"):
        (tmp_path / name).mkdir()
        shutil.copy(GOLDEN / "shard.tar", tmp_path / name)
    assert run_index("--keys", tmp_path / "written").returncode == 0
    assert {x.name: x.read_bytes() for x in tmp_path.glob("written/ultar.keys*")} == golden
    for name, content in golden.items():
        (tmp_path / "copied" / name).write_bytes(content)
    assert ultar.Dataset(tmp_path / "copied").index_of("d/caf\udce9") == 2


def test_training_needs_no_key_index_and_a_lookup_gives_the_command(tmp_path):
    folder = write_numbered(tmp_path / "my data", [3, 3])
    ultar.index(folder, meta_rule=".json:.n", group="adjacent", out_dir=tmp_path / "out")
    dataset = ultar.Dataset(folder, index_dir=tmp_path / "out")
    assert len(list(dataset.stream(shuffle=True))) == 6
    assert not list(tmp_path.rglob("*ultar.keys*"))
    with pytest.raises(ultar.MissingKeyIndexError, match="there is no key index") as error:
        dataset.get("000004")
    assert run_advice(error).stdout.startswith("0 indexed, 2 current")
    assert dataset.index_of("000004") == 4


@pytest.mark.parametrize("fmt", ["rows", "jsonl"])
def test_the_older_formats_get_a_key_index_and_stay(tmp_path, fmt):
    ultar.index(write_numbered(tmp_path, [300, 3]), fmt=fmt)
    with pytest.raises(ultar.MissingKeyIndexError, match=f"--fmt {fmt}") as error:
        ultar.Dataset(tmp_path).get("000004")
    assert run_advice(error).returncode == 0
    assert_all_found(tmp_path)


def test_a_new_shard_adds_a_small_segment_and_leaves_the_large_one(tmp_path):
    ultar.index(write_numbered(tmp_path, [300, 300]), keys=True)
    (large,) = tmp_path.glob("ultar.keys.*")
    before = large.stat()
    add_shard(tmp_path, "0000a.tar", range(600, 610))
    ultar.index(tmp_path, keys=True)
    assert segments_in(tmp_path) == [{"0000.tar": 300, "0001.tar": 300}, {"0000a.tar": 10}]
    assert (large.stat().st_ino, large.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert_all_found(tmp_path)
    ultar.index(tmp_path, keys=True, force=True)
    assert len(segments_in(tmp_path)) == 1


@pytest.mark.parametrize("names_the_shard", [False, True])
def test_merges_keep_the_segments_logarithmic(tmp_path, names_the_shard):
    for count in range(1, 41):
        shard = add_shard(tmp_path, f"{count:02d}.tar", range(5 * count, 5 * count + 5))
        ultar.index(shard if names_the_shard else tmp_path, keys=True)
        assert len(segments_in(tmp_path)) <= 1 + math.log2(count)
    assert_all_found(tmp_path)


def test_a_second_run_writes_nothing_even_on_all_the_folders_files(tmp_path):
    ultar.index(write_numbered(tmp_path, [4, 4]), keys=True)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert run_index("--keys", *tmp_path.glob("[!.]*")).returncode == 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == stamps


@pytest.mark.parametrize("name", ["0001.tar", "new.tar"])
def test_an_outdated_key_index_is_not_used_after_a_run_without_keys(tmp_path, name):
    ultar.index(write_numbered(tmp_path, [4, 4]), keys=True)
    add_shard(tmp_path, name, range(20, 24))
    ultar.index(tmp_path)
    for key in ("000000", "000005", "000021"):
        with pytest.raises(ultar.MissingKeyIndexError, match=f"{name}.*older than this shard"):
            ultar.Dataset(tmp_path).get(key)
    ultar.index(tmp_path, keys=True)
    assert_all_found(tmp_path)


def test_a_key_in_a_shard_that_has_grown_is_not_called_absent(tmp_path):
    ultar.index(write_numbered(tmp_path, [4, 4]), keys=True)
    add_shard(tmp_path, "0001.tar", range(4, 9))
    with pytest.raises(ultar.StaleIndexError, match=r"0001\.tar"):
        ultar.Dataset(tmp_path).get("000008")


def test_shards_may_be_removed_renamed_and_moved(tmp_path):
    ultar.index(write_numbered(tmp_path / "a", [4, 4, 4]), keys=True)
    folder = (tmp_path / "a").rename(tmp_path / "b")
    (folder / "0001.tar").unlink()
    (folder / "0000.tar").rename(folder / "last.tar")
    assert_all_found(folder)
    assert_all_found(folder / "0002.tar")
    with pytest.raises(KeyError):
        ultar.Dataset(folder).get("000005")
    (folder / "0002.tar").unlink()
    ultar.index(folder, keys=True)
    assert segments_in(folder) == [{"last.tar": 4}]


def test_a_dataset_of_several_folders_uses_the_key_index_of_each(tmp_path):
    for number, name in enumerate("ab"):
        add_shard(tmp_path / name / "part", "0.tar", range(5 * number, 5 * number + 5))
    ultar.index([tmp_path / "a", tmp_path / "b"], keys=True)
    assert_all_found(tmp_path / "b", tmp_path / "a")
    assert_all_found(tmp_path / "*" / "part" / "0.tar")


def test_an_open_dataset_goes_on_after_its_segment_is_merged_away(tmp_path):
    ultar.index(write_numbered(tmp_path, [4]), keys=True)
    dataset = ultar.Dataset(tmp_path)
    assert dataset.get_many([]) == []
    add_shard(tmp_path, "more.tar", range(4, 8))
    ultar.index(tmp_path, keys=True)
    assert dataset.index_of("000003") == 3


def test_a_damaged_shard_leaves_the_others_covered(tmp_path):
    (write_numbered(tmp_path, [4, 4]) / "bad.tar").write_bytes(b"no tar" * 200)
    assert run_index("--keys", tmp_path).returncode == 1
    with pytest.warns(ultar.UltarWarning, match="skipped"):
        assert_all_found(tmp_path, skip_damaged=True)


def test_no_damaged_byte_gives_a_wrong_answer(tmp_path):
    ultar.index(write_numbered(tmp_path, [3]), keys=True)
    refusals = 0
    for path in list(tmp_path.glob("ultar.keys*")):
        whole = path.read_bytes()
        flipped = (whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(len(whole)))
        for damaged in [*flipped, whole[:-1], whole + b"\0", b""]:
            path.write_bytes(damaged)
            try:
                assert ultar.Dataset(tmp_path).index_of("000002") == 2
            except ultar.DamagedIndexError as error:
                assert path.name in str(error)
                refusals += 1
        path.write_bytes(whole)
    assert refusals > 150


def test_the_next_run_replaces_what_is_lost_and_clears_leftovers(tmp_path):
    ultar.index(write_numbered(tmp_path, [3]), keys=True)
    whole = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in list(tmp_path.glob("ultar.keys*")):
        path.write_bytes(b"cut")
        for name in (f".ultar-{_host()}-0123456789abcdef.tmp", "ultar.keys.0123456789abcdef"):
            (tmp_path / name).write_bytes(b"from a run that was killed")
        ultar.index(tmp_path, keys=True)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == whole


def test_a_newer_key_index_is_refused_and_kept(tmp_path):
    newer = msgpack.packb({"format": "utix-keys", "version": 2})
    (write_numbered(tmp_path, [3]) / "ultar.keys").write_bytes(newer)
    with pytest.raises(ultar.DamagedIndexError, match="upgrade"):
        ultar.Dataset(tmp_path).get("000001")
    with pytest.raises(ultar.DamagedIndexError, match="upgrade"):
        ultar.index(tmp_path, keys=True)
    assert (tmp_path / "ultar.keys").read_bytes() == newer


def test_a_key_index_that_cannot_be_written_fails_the_run(tmp_path):
    (write_numbered(tmp_path, [3]) / "ultar.keys").mkdir()
    result = run_index("--keys", tmp_path)
    assert result.returncode == 1
    assert "ultar.keys: the key index cannot be written" in result.stderr
    assert not list(tmp_path.glob(".ultar*.tmp"))


def test_keys_cannot_be_built_in_parts(tmp_path):
    result = run_index("--keys", "--part", "0/2", write_numbered(tmp_path, [3]))
    assert (result.returncode, "in a run of its own" in result.stderr) == (2, True)


def test_runs_at_once_lose_none_of_each_others_shards(tmp_path):
    shards = sorted(write_numbered(tmp_path, [20] * 8).iterdir())
    runs = [subprocess.Popen([BINARY, "--keys", "--quiet", shard]) for shard in shards]
    assert [run.wait() for run in runs] == [0] * 8
    assert_all_found(tmp_path)
