"""`Dataset` builds the indexes that are missing, where it may and where it can."""

import lzma
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from reading_support import python_command, run_python

import ultar_dataloader as ultar
from support import numbers_of, write_numbered


@pytest.fixture
def folder(tmp_path):
    return write_numbered(tmp_path / "data", [2, 2, 2])


def stamps(folder):
    return {x.name: (x.stat().st_ino, x.stat().st_mtime_ns) for x in folder.rglob("*.tar.utix")}


def test_only_missing_indexes_are_built(folder):
    ultar.index(folder / "0001.tar", meta_rule=".json:.n")
    before = stamps(folder)
    assert numbers_of(ultar.Dataset(folder)) == list(range(6))
    assert len(stamps(folder)) == 3
    assert before.items() < stamps(folder).items()


def test_an_index_that_the_manifest_lists_is_built_again_if_it_is_gone(folder):
    ultar.index(folder)
    (folder / "0001.tar.utix").unlink()
    assert numbers_of(ultar.Dataset(folder)) == list(range(6))


def test_without_build_index_nothing_is_written(folder):
    before = sorted(folder.iterdir())
    with pytest.raises(ultar.MissingIndexError, match=r"0000\.tar.*ultar-index"):
        ultar.Dataset(folder, build_index=False)
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize("is_prebuilt", [False, True])
def test_index_dir_leaves_the_shards_folder_alone(folder, tmp_path, is_prebuilt):
    before = sorted(folder.iterdir())
    if is_prebuilt:
        ultar.index(folder, out_dir=tmp_path / "indexes")
    dataset = ultar.Dataset(folder, index_dir=tmp_path / "indexes", build_index=not is_prebuilt)
    assert numbers_of(dataset) == list(range(6))
    assert (sorted(folder.iterdir()), len(stamps(tmp_path / "indexes"))) == (before, 3)


def test_processes_that_open_together_build_each_index_once(tmp_path):
    folder = write_numbered(tmp_path, [20] * 30)
    # An index is renamed into place, so one that is built again has another inode or mtime.
    code = """
        import filelock
        print("ready", flush=True)
        sys.stdin.read()
        dataset = ultar.Dataset(sys.argv[1])
        found = [os.stat(shard + ".utix") for shard in dataset.shards]
        print(len(list(dataset)), hash(tuple((x.st_ino, x.st_mtime_ns) for x in found)))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen(python_command(code, folder), **pipes) for _ in range(4)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 4
    for rank in ranks:
        rank.stdin.close()
        rank.stdin = None
    outputs = {rank.communicate(timeout=60)[0] for rank in ranks}
    final = hash(tuple(stamp for _, stamp in sorted(stamps(folder).items())))
    assert outputs == {f"600 {final}\n"}


def test_a_process_waits_for_the_lock_and_uses_its_holders_indexes(folder):
    import filelock

    code = """
        import filelock
        acquire = filelock.FileLock.acquire

        def announce(*arguments, **options):
            print("waiting", flush=True)
            return acquire(*arguments, **options)

        filelock.FileLock.acquire = announce
        print(len(ultar.Dataset(sys.argv[1])))
    """
    with filelock.FileLock(folder / ".ultar.lock"):
        rank = subprocess.Popen(python_command(code, folder), stdout=subprocess.PIPE, text=True)
        assert rank.stdout.readline() == "waiting\n"
        assert stamps(folder) == {}
        ultar.index(folder, meta_rule=".json:.n")
        before = stamps(folder)
    assert (rank.communicate(timeout=60)[0], stamps(folder)) == ("6\n", before)


def test_read_only_shards_are_indexed_in_the_cache_until_they_change():
    code = """
        import filelock
        os.environ["XDG_CACHE_HOME"] = sys.argv[2]
        if os.getuid() == 0:
            os.setuid(65534)
        print(*(sample["__key__"] for sample in ultar.Dataset(sys.argv[1])))
    """
    # Another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        folder, cache = write_numbered(Path(name, "data"), [1, 1]), Path(name, "cache")
        folder.chmod(0o555)
        assert run_python(code, folder, cache) == "000000 000001"
        cached = stamps(cache)
        assert (len(cached), sorted(os.listdir(folder))) == (2, ["0000.tar", "0001.tar"])
        assert run_python(code, folder, cache) == "000000 000001"
        assert stamps(cache) == cached
        write_numbered(folder, [1, 1], prefix="x")
        assert run_python(code, folder, cache) == "x000000 x000001"


DAMAGE = {
    "cut": (lambda data: data[:1700], r"byte \d+"),
    "compressed": (lzma.compress, "xz"),
    "no_tar": (lambda data: b"<html>" * 500, r"byte \d+"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_an_error_unless_it_may_be_skipped(folder, damage):
    spoil, words = DAMAGE[damage]
    shard = folder / "0001.tar"
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(ultar.DamagedShardError, match=rf"0001\.tar.*({words})") as caught:
        ultar.Dataset(folder)
    assert "skip_damaged=True" in caught.value.__notes__[0]
    assert sorted(stamps(folder)) == ["0000.tar.utix", "0002.tar.utix"]
    assert list(folder.glob("*0001*")) == [shard]
    with pytest.warns(ultar.UltarWarning, match=r"0001\.tar") as warned:
        assert numbers_of(ultar.Dataset(folder, skip_damaged=True)) == [0, 1, 4, 5]
    assert warned[0].filename == __file__


@pytest.mark.parametrize("paths", [".", "{0000..0002}.tar"])
def test_a_shard_cut_short_after_indexing_can_be_skipped(folder, paths):
    ultar.index(folder / paths)
    os.truncate(folder / "0001.tar", 1700)
    with pytest.warns(ultar.UltarWarning, match=r"0001\.tar"):
        assert numbers_of(ultar.Dataset(folder / paths, skip_damaged=True)) == [0, 1, 4, 5]


def test_skipping_is_not_advised_where_no_shard_would_be_left(tmp_path):
    with pytest.raises(ultar.DamagedShardError, match="No such file") as caught:
        ultar.Dataset(tmp_path / "absent")
    assert not hasattr(caught.value, "__notes__")
