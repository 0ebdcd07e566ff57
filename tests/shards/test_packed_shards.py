"""Zips and gzipped tars as shards."""

import gzip
import json
import os
import random
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from handmade import END, files_under, header, put, refusal, rows_of
from msgspec import structs

import ultar_dataloader as ultar
from media_support import saved, scene
from storage.remote_support import FileServer, Proxy, forget_clouds
from support import REPOSITORY, flip_bit_in, numbered_members, numbers_of, write_tar
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import next_record
from versions_support import diff, numbers, overlay, run

GOLDEN = REPOSITORY / "tests/golden/packed"
KINDS = ["tar.gz", "zip", "stored.zip", "tar"]
"""The last is gzipped too."""


def write(path, members, method=None):
    members = list(members.items() if isinstance(members, dict) else members)
    if path.suffix != ".zip":
        return put(path, gzip.compress(write_tar(path, members).read_bytes(), 6, mtime=0))
    path.parent.mkdir(parents=True, exist_ok=True)
    method = method or (zipfile.ZIP_STORED if "stored" in path.name else zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(path, "w") as archive:
        for name, payload in members:
            archive.writestr(zipfile.ZipInfo(name), payload, method)
    return path


def noise(size, seed=0):
    """It deflates to about half."""
    return random.Random(seed).randbytes(size // 2).hex().encode()


def members_in(paths, **options):
    samples = ultar.Dataset(paths, **options)
    return {f"{x['__key__']}.{k}": v for x in samples for k, v in x.items() if k[:2] != "__"}


def contents_of(folder):
    return {name: (folder / name).read_bytes() for name in files_under(folder)}


def shell(command, folder):
    subprocess.run(["bash", "-eo", "pipefail", "-c", command], cwd=folder, check=True, timeout=60)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def data(tmp_path, kind):
    for i in range(2):
        write(tmp_path / f"data/{i}.{kind}", numbered_members(range(20 * i, 20 * i + 20)))
    return tmp_path / "data"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    for n in range(24):
        put(folder / f"d/{n % 3}/{n:02d}.bin", noise(n**4 + 10, n))
        put(folder / f"d/{n % 3}/{n:02d}.txt", b"text " * n)
    put(folder / "d/größe 日本.txt", b"unicode")
    put(folder / f"d/{'long' * 50}.dat", random.Random(0).randbytes(200_000))
    return folder


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("gnu.tar.gz", "tar czf $OUT d"),
        ("bsd.tgz", "bsdtar czf $OUT d"),
        ("pigz.tar.gz", "tar c d | pigz > $OUT"),
        ("independent.tar.gz", "tar c d | pigz -i -b 32 > $OUT"),
        ("bgzip.tar.gz", "tar c d | bgzip > $OUT"),
        ("joined.tar", "tar c d | split -b 100000 --filter gzip > $OUT"),
        ("7zip.tar.gz", "tar c d | 7zz a -si -bso0 -tgzip $OUT"),
        ("bsd.zip", "bsdtar caf $OUT d"),
        ("info.zip", "zip -qr $OUT d"),
        ("stored.zip", "zip -qr0 $OUT d"),
        ("streamed.zip", "zip -qr - d | cat > $OUT"),
        ("zip64.zip", "zip -qr -fz $OUT d"),
        ("7zip.zip", "7zz a -bso0 $OUT d"),
        ("python.zip", None),
        ("python.tar.gz", None),
    ],
)
def test_the_archives_of_each_writer_are_read_as_libarchive_reads_them(
    tree, tmp_path, monkeypatch, name, command
):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("OUT", str(shard := tmp_path / name))
    for program in ("bsdtar", "pigz", "bgzip", "7zz", "zip"):
        if program in f"bsdtar {command}".split() and not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if command:
        shell(command, tree)
    else:
        shutil.make_archive(tmp_path / "python", "zip" if "zip" in name else "gztar", tree, "d")
    shell("mkdir out; bsdtar xf $OUT -C out", tmp_path)
    assert members_in(shard) == contents_of(tmp_path / "out") == contents_of(tree)
    dataset = ultar.Dataset(shard)
    assert [dataset[i] for i in reversed(range(len(dataset)))] == list(dataset)[::-1]


def test_names_are_utf_8_or_else_code_page_437(tmp_path):
    shard = write(tmp_path / "a.zip", {"日本.txt": b"flagged", "grXYe.txt": b"old"})
    put(shard, shard.read_bytes().replace(b"grXYe", "größe".encode("cp437")))
    assert members_in(shard) == {"日本.txt": b"flagged", "größe.txt": b"old"}


def test_a_zip_may_have_more_than_65535_members(tmp_path):
    members = ((f"{n:05d}.n", b"%d" % n) for n in range(66_000))
    dataset = ultar.Dataset(write(tmp_path / "stored.zip", members))
    assert len(dataset) == 66_000
    assert [x["n"] for x in dataset.take([65_999, 0, 65_535])] == [b"65999", b"0", b"65535"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_the_golden_indexes_are_read_and_written(tmp_path, name):
    folder = shutil.copytree(GOLDEN, tmp_path / "golden")
    expected = [(f"{n:06d}", {"txt": b"row %d" % n, "json": b'{"n": %d}' % n}) for n in range(3)]
    assert rows_of(folder / name) == expected
    os.utime(folder / name, (0, 0))
    ultar.index(folder / name, force=True)
    assert (folder / f"{name}.utix").read_bytes() == (GOLDEN / f"{name}.utix").read_bytes()


def test_a_folder_gives_the_plain_tar_alone_and_a_deletion_outlives_it(tmp_path):
    data = tmp_path / "data"
    write(data / "a.tar.gz", numbered_members(range(4)))
    write(data / "b.zip", numbered_members(range(4, 6)))
    write_tar(data / "a.tar", numbered_members(range(4)))
    run("delete", data, "000001")
    assert (
        numbers(ultar.Dataset(data)) == numbers(ultar.Dataset(data, version=1)) == [0, 2, 3, 4, 5]
    )
    run("pack", data / "a.tar.gz", tmp_path / "out")
    assert numbers(ultar.Dataset(tmp_path / "out")) == [0, 2, 3]
    (data / "a.tar").unlink()
    run("commit", data)
    assert (
        numbers(ultar.Dataset(data)) == numbers(ultar.Dataset(data, version=2)) == [0, 2, 3, 4, 5]
    )


def test_a_zip_that_a_history_has_as_a_plain_file_stays_one(tmp_path):
    data = tmp_path / "data"
    write_tar(data / "a.tar", numbered_members(range(3)))
    run("commit", data)
    notes = write(data / "notes.zip", numbered_members([7]))
    run("commit", copy := shutil.copytree(data, tmp_path / "copy"))
    ours, theirs = (Folder(Inputs([bytes(x)], None, Storage())).history for x in (data, copy))
    files = dict(theirs.version(2).files)
    plain = {"facts": None, "payload_digest": 0, "is_packed": False}
    files["notes.zip"] = structs.replace(files["notes.zip"], **plain)
    ours.append(next_record(ours.version(1), files, [], "", None))

    write_tar(data / "b.tar", numbered_members([3]))
    run("commit", data)
    assert numbers(ultar.Dataset(data, version=2)) == [0, 1, 2]
    assert numbers(ultar.Dataset(data, version=3)) == numbers(ultar.Dataset(data)) == [0, 1, 2, 3]
    assert "rename them and commit" in run("delete", data, "000007", status=1)
    notes.rename(data / "c.zip")
    run("commit", data)
    assert numbers(ultar.Dataset(data, version=4)) == [0, 1, 2, 3, 7]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_shuffle_gives_each_row_once_and_resumes(data, shuffle):
    options = {"shuffle": shuffle, "seed": 3, "epochs": 1}
    whole = numbers_of(ultar.Dataset(data).stream(**options))
    assert sorted(whole) == list(range(40))
    with ultar.Dataset(data).stream(**options) as first:
        start = numbers_of(next(first) for _ in range(13))
        state = first.state_dict()
    with ultar.Dataset(data).stream(**options) as second:
        second.load_state_dict(state)
        assert start + numbers_of(second) == whole


def loud(batch):
    return [{"loud": x["txt"].upper()} for x in batch]


def test_meta_rules_keys_joins_and_derived_fields(data, tmp_path):
    ultar.index(data, meta_rule=".json:.n", keys=True)
    dataset = ultar.Dataset(data)
    assert dataset.metadata(".n").tolist() == list(range(40))
    assert dataset.get("000031")["txt"] == b"row 31"
    other = write(tmp_path / "other.zip", {"000022.cls": b"7"})
    assert [(x["txt"], x["cls"]) for x in dataset.join(other)] == [(b"row 22", b"7")]
    derived = dataset.derive(loud, tmp_path / "loud")
    assert derived[25]["loud"] == b"ROW 25"


def test_open_seeks_in_a_large_member(tmp_path, kind):
    payload = noise(3 << 20)
    dataset = ultar.Dataset(write(tmp_path / f"a.{kind}", {"a.x": b"first", "b.x": payload}))
    with dataset.open(1, "x") as file:
        for offset in (2_900_000, 5, 1_500_000, len(payload) - 9, 700_000):
            file.seek(offset)
            assert file.read(40_000) == payload[offset : offset + 40_000]
        file.seek(0)
        assert file.read() == payload


def test_probe_reads_the_sizes_of_pictures(tmp_path, kind):
    pictures = {f"{n}.jpg": saved(scene(40 + n, 30)) for n in range(3)}
    dataset = ultar.Dataset(write(tmp_path / f"a.{kind}", pictures))
    assert dataset.probe("jpg")["width"].tolist() == [40, 41, 42]


def test_the_commands_read_them(data, tmp_path):
    ultar.index(data, keys=True)
    assert json.loads(run("info", data, "--json"))["rows"] == 40
    assert "000039" in run("ls", data)
    assert run("cat", data, "000021", "txt") == "row 21"
    run("verify", data)
    run("extract", data, tmp_path / "out")
    assert contents_of(tmp_path / "out") == dict(numbered_members(range(40)))


def test_names_that_lead_upwards_are_not_extracted_there(tmp_path, kind):
    members = {
        "../up.txt": b"1",
        "a/../../over.txt": b"2",
        f"{tmp_path}/root.txt": b"3",
        "k.txt": b"4",
    }
    ultar.index(shard := write(tmp_path / f"data/a.{kind}", members))
    run("extract", shard, tmp_path / "in/out", status=1)
    assert all(x.startswith(("data/", "in/out/")) for x in files_under(tmp_path))
    assert (tmp_path / "in/out/k.txt").read_bytes() == b"4"


def test_edits_apply_and_pack_does_what_purge_and_export_refuse(data, tmp_path):
    run("delete", data, "000003")
    overlay(data, "key,txt\n000025,mended\n")
    expected = members_in(data)
    assert expected["000025.txt"] == b"mended" and len(expected) == 78
    before = contents_of(data)
    assert f"pack {data} OUT --version 2" in run("purge", data, status=1)
    assert contents_of(data) == before
    run("pack", data, tmp_path / "version", "--version", 2)
    run("pack", data, tmp_path / "files")
    assert members_in(tmp_path / "version") == members_in(tmp_path / "files") == expected
    assert not any(b"000003" in x for x in contents_of(tmp_path / "version").values())


def test_an_overlay_must_be_a_plain_tar(data, tmp_path, kind):
    fixes = write(tmp_path / f"fixes.{kind}", {"000001.txt": b"mended"})
    assert "an overlay is a plain tar" in run("commit", data, "--overlay", fixes, status=1)


def test_export_refuses_them_and_takes_what_pack_writes(data, tmp_path):
    ultar.index(data)
    before = contents_of(data)
    assert "pack SRC OUT" in run("export", data, "--to", "wids", status=1)
    assert contents_of(data) == before
    run("pack", data, tmp_path / "out")
    run("export", tmp_path / "out", "--to", "wids")


def test_pack_refuses_to_write_beside_them(data, tmp_path):
    put(tmp_path / "src/000001.txt", b"row 1")
    assert "choose a new folder" in run("pack", tmp_path / "src", data, status=1)
    assert len(ultar.Dataset(data)) == 40


def test_a_store_keeps_them_and_says_to_pull(data, tmp_path, kind):
    store, copy = tmp_path / "store", tmp_path / "copy"
    run("commit", data)
    run("push", data, store)
    write(data / f"2.{kind}", numbered_members([40]))
    run("commit", data)
    run("delete", data, "000003")
    run("push", data, store)
    with pytest.raises(ultar.StoreError, match="pull STORE DIR"):
        ultar.Dataset(store)
    run("verify", store)
    assert diff(store, 1, 3)["keys"] == diff(data, 1, 3)["keys"]
    run("pull", store, copy)
    assert (copy / f"0.{kind}").read_bytes() == (data / f"0.{kind}").read_bytes()
    assert members_in(copy) == members_in(data) and len(ultar.Dataset(copy)) == 40


SCRIPT = """
local loader, utix = require("ultar.loader"), require("ultar.utix")
return {
  init_ctx = function(_, _, config) return config end,
  row_generator = function(ctx)
    local file = loader:open_file(ctx.path)
    for row in utix.open(ctx.path .. ".utix"):iter() do
      for i, field in ipairs(row.keys) do
        loader:add_entry(file, field, row.offset + row.offsets[i], row.sizes[i])
      end
      loader:finish_row()
    end
    loader:close_file(file)
  end,
}
"""


def texts_by_script(path):
    return [bytes(row[".txt"]) for row in ultar.DataLoader(SCRIPT, config={"path": str(path)})]


@pytest.fixture
def server(tmp_path, monkeypatch):
    forget_clouds(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with FileServer(tmp_path) as files, Proxy(files.url) as proxy:
        yield proxy


def test_a_script_reads_them_by_path_and_by_url(data, kind, server):
    ultar.index(data)
    expected = [b"row %d" % n for n in range(20)]
    assert texts_by_script(data / f"0.{kind}") == expected
    assert texts_by_script(f"{server.url}/data/0.{kind}") == expected


def test_remote_ones_are_read_and_cached(kind, server, tmp_path):
    members = {f"{n:02d}.x": noise(50_000, n) for n in range(20)}
    url = f"{server.url}/{write(tmp_path / f'a.{kind}', members).name}"
    assert members_in(url, cache_dir=tmp_path / "kept") == members
    server.log.clear()
    assert members_in(url, cache_dir=tmp_path / "kept") == members
    assert sum(x.body_bytes for x in server.log) < 10_000


def test_a_remote_zip_is_indexed_from_its_directory(tmp_path, server):
    shard = write(tmp_path / "stored.zip", ((f"{n:04d}.x", noise(2000, n)) for n in range(3000)))
    assert len(ultar.Dataset(f"{server.url}/stored.zip")) == 3000
    # Without a listing, one byte is fetched first, for the size and the ETag.
    requests = [x for x in server.log if x.path == "/stored.zip" and x.range != (0, 1)]
    assert len(requests) <= 3
    assert sum(x.body_bytes for x in requests) < shard.stat().st_size / 10


def test_open_fetches_a_deflated_member_once(tmp_path, server):
    ultar.index(shard := write(tmp_path / "a.zip", {"a.x": (payload := noise(2 << 20))}))
    with ultar.Dataset(f"{server.url}/a.zip").open(0, "x") as file:
        for offset in range(2_000_000, 0, -250_000):
            file.seek(offset)
            assert file.read(9) == payload[offset : offset + 9]
    assert sum(x.body_bytes for x in server.log) < 1.2 * shard.stat().st_size


@pytest.mark.parametrize("share", [0.001, 0.5, 0.9999])
def test_a_cut_archive_is_refused_even_with_salvage(tmp_path, kind, share):
    content = write(shard := tmp_path / f"a.{kind}", {"a.x": noise(60_000)}).read_bytes()
    assert "cut short" in refusal(put(shard, content[: int(len(content) * share)]), "--salvage")


def test_damage_to_a_gzip_stream_or_a_zip_directory_is_refused(tmp_path, kind):
    content = bytearray(write(shard := tmp_path / f"a.{kind}", {"a.x": noise(9000)}).read_bytes())
    content[content.rindex(b"PK\1\2") if "zip" in kind else 2000] ^= 1
    assert "again" in refusal(put(shard, content), "--salvage")


def test_a_zip_member_whose_size_is_damaged_to_zero_is_refused(tmp_path):
    content = bytearray(write(shard := tmp_path / "a.zip", {"a.x": b"payload"}).read_bytes())
    content[content.rindex(b"PK\1\2") + 24] = 0
    assert "'a.x' is empty, but has the checksum" in refusal(put(shard, content))


def test_a_flipped_bit_fails_its_member_when_it_is_read(tmp_path, kind):
    # Deflate keeps random bytes as they are.
    payload = random.Random(0).randbytes(300_000)
    ultar.index(shard := write(tmp_path / f"a.{kind}", {"a.x": b"sound", "b.x": payload}))
    content = shard.read_bytes()
    flip_bit_in(shard, content[150_000:150_020])
    dataset = ultar.Dataset(shard)
    assert dataset[0]["x"] == b"sound"
    with pytest.raises(ultar.DamagedShardError, match="checksum"):
        dataset[1]
    with pytest.raises(ultar.DamagedShardError, match="checksum"), dataset.open(1, "x") as file:
        while file.read(50_000):
            pass
    assert "checksum" in run("verify", shard, status=1)


@pytest.mark.parametrize(("option", "cause"), [("-P secret", "encrypted"), ("-s 64k", "split")])
def test_encrypted_and_split_zips_are_refused(tree, tmp_path, option, cause):
    if not shutil.which("zip"):
        pytest.skip("zip is not installed")
    shell(f"zip -qr {option} {tmp_path}/a.zip d", tree)
    assert cause in refusal(tmp_path / "a.zip").removeprefix(str(tmp_path))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_compressions_are_refused_and_pack_takes_them(tmp_path, method):
    data = tmp_path / "data"
    write_tar(data / "b.tar", numbered_members([1, 2]))
    run("commit", data)
    error = refusal(write(data / "more/a.zip", numbered_members([0]), method))
    assert "000000.txt" in error and "ultar-dataloader pack" in error
    run("pack", data / "more/a.zip", tmp_path / "out")
    assert numbers_of(ultar.Dataset(tmp_path / "out")) == [0]


def test_gzip_that_holds_no_tar_is_refused(tmp_path):
    assert "not a tar" in refusal(put(tmp_path / "a.tar.gz", gzip.compress(b"a line\n" * 999)))


def test_members_past_the_limit_are_refused_by_the_size_that_they_claim(tmp_path):
    size = 2**34 + 1
    claim = header("a.x", size, format=tarfile.GNU_FORMAT) + END
    assert "16 GiB" in refusal(put(tmp_path / "a.tgz", gzip.compress(claim)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.x", b"small")
        archive.getinfo("a.x").file_size = size
    assert "16 GiB" in refusal(tmp_path / "a.zip")
