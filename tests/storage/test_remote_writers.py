"""`ShardWriter`, `pack` and `derive` write to a bucket what they write to a folder."""

import json
import subprocess
import sys
import zipfile

import pytest
from remote_support import Status

import ultar_dataloader as ultar
from support import write_numbered
from ultar_dataloader.cli import main
from ultar_dataloader.writing.pack import ledger


def sample(number):
    return {"__key__": f"{number:04d}", "txt": f"text {number}" * 100}


def shards_of(bucket, folder):
    names = [x for x in bucket.names() if x.startswith(folder) and x.endswith(".tar")]
    return {name.removeprefix(folder): bucket.get(name) for name in names}


def local_shards_of(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.tar")}


def opened(bucket, folder):
    return ultar.Dataset(bucket.url + folder, build_index=False, storage_options=bucket.options)


def shard_reads(bucket):
    """A request for the first byte only asks for the size and the version."""
    reads = (x for x in bucket.proxy.log if x.method == "GET" and x.range != (0, 1))
    return [x.path for x in reads if x.path.endswith(".tar")]


@pytest.fixture
def command(s3, capsys):
    def run(*words, status=0):
        options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
        found, said = main([*map(str, words), *options]), capsys.readouterr()
        assert found == status, said.err
        return said.out + said.err

    return run


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        path = tmp_path / "photos" / ("cat", "dog")[number % 2] / f"{number:02d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"%02d" % number * 500)
    with zipfile.ZipFile(tmp_path / "photos" / "more.zip", "w") as archive:
        archive.writestr("dog/zipped.jpg", b"zipped")
    return tmp_path / "photos"


@pytest.mark.parametrize("pattern", ["", "/train-%03d.tar"])
def test_a_writer_gives_the_same_shards_and_reads_none_back(s3, tmp_path, pattern):
    for out in (f"{s3.url}out", tmp_path):
        with ultar.ShardWriter(f"{out}{pattern}", "8KB", storage_options=s3.options) as writer:
            for number in range(10):
                writer.write(sample(number))
    assert shard_reads(s3) == []
    assert shards_of(s3, "out/") == local_shards_of(tmp_path) and len(writer.shards) > 1
    assert [x["txt"].decode() for x in opened(s3, "out")] == [sample(n)["txt"] for n in range(10)]


def test_two_writers_never_take_one_name(s3):
    first, second = (
        ultar.ShardWriter(s3.url, append=True, storage_options=s3.options) for _ in range(2)
    )
    with first, second:
        first.write(sample(1))
        second.write(sample(2))
    assert first.shards == [f"{s3.url}shard-000001.tar"]
    assert [row["__key__"] for row in opened(s3, "")] == ["0002", "0001"]


def test_a_second_run_does_not_double_a_bucket(s3):
    def write(numbers, **options):
        with ultar.ShardWriter(s3.url + "out", 1, storage_options=s3.options, **options) as writer:
            for number in numbers:
                writer.write(sample(number))
        return [int(row["__key__"]) for row in opened(s3, "out")]

    write([0, 1])
    with pytest.raises(ultar.PackError, match="overwrite=True"):
        write([0, 1])
    assert write([0, 1, 2], append=True) == [0, 1, 2]
    ultar.index(s3.url + "out", storage_options=s3.options)
    assert write([0, 9], overwrite=True) == [0, 9]


def test_a_writer_that_is_never_closed_uploads_its_shard_at_exit(s3):
    code = f"""import ultar_dataloader as ultar
writer = ultar.ShardWriter({s3.url + "out"!r}, storage_options={s3.options!r})
writer.write({sample(1)!r})"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == "" and len(opened(s3, "out")) == 1


def test_pack_writes_no_purged_record_back_into_a_bucket(s3, command, tmp_path):
    (table := tmp_path / "a.csv").write_text("id,x\na,kept\nb,secret\n")
    words = ["pack", table, s3.url + "out", "--records", "--key-column=id"]
    for each in (words, ["delete", words[2], "b"], ["purge", words[2]], words):
        command(*each)
    assert [b"secret" in x for x in shards_of(s3, "out/").values()] == [False]


def test_a_manifest_that_lists_a_removed_shard_is_not_believed(s3):
    for count in (1, 3):
        s3.delete("out/shard-000000.tar")
        with ultar.ShardWriter(s3.url + "out", storage_options=s3.options) as writer:
            for number in range(count):
                writer.write(sample(number))
        assert len(opened(s3, "out")) == count
        ultar.index(s3.url + "out", storage_options=s3.options)
        assert "out/ultar.manifest" in s3.names()


def test_a_refused_upload_closes_the_writer(s3):
    writer = ultar.ShardWriter(s3.url + "out", 1, storage_options=s3.options)
    writer.write(sample(1))
    s3.proxy.rule = lambda exchange: Status(403) if exchange.method == "PUT" else None
    for message in ("cannot write shards into 's3://", "closed"):
        with pytest.raises(ultar.PackError, match=message):
            writer.write(sample(2))
    assert s3.names() == []


def test_a_web_server_is_refused_at_once(http):
    with pytest.raises(ultar.PackError, match="cannot write shards"):
        ultar.ShardWriter(http.url + "out")


@pytest.mark.parametrize("is_settled", [False, True])
def test_pack_adds_only_what_the_bucket_lacks(
    s3, command, photos, tmp_path, monkeypatch, is_settled
):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10) if is_settled else 10**10)
    options = ["--label-from-folder", "--shard-size", "12KB"]
    for out in (s3.url + "out", tmp_path / "out"):
        assert "packed 13 samples" in command("pack", photos, out, *options)
    assert shards_of(s3, "out/") == local_shards_of(tmp_path / "out")

    (photos / "ant").mkdir()
    (photos / "ant" / "0.jpg").write_bytes(b"ant")
    (photos / "cat" / "00.jpg").write_bytes(bytes(1000))
    assert "1 changed since" in command("pack", photos, s3.url + "out", *options, status=1)
    (photos / "cat" / "00.jpg").write_bytes(b"00" * 500)
    s3.proxy.log.clear()
    assert "packed 1 sample" in command("pack", photos, s3.url + "out", *options)
    assert len(shard_reads(s3)) == (1 if is_settled else len(local_shards_of(tmp_path / "out")))
    assert json.loads(s3.get("out/classes.json"))["classes"] == ["cat", "dog", "ant"]
    assert opened(s3, "out")[13]["cls"] == b"2"
    assert "with --label-from-folder" in command("pack", photos, s3.url + "out", status=1)


def test_pack_finishes_a_run_that_ended_between_a_shard_and_its_index(s3, command, photos):
    words = ["pack", photos, s3.url + "out", "--shard-size", "12KB"]
    s3.proxy.rule = lambda x: (
        Status(403) if x.method == "PUT" and x.path.endswith("1.tar.utix") else None
    )
    command(*words, status=1)
    s3.proxy.rule = None
    assert "from before" in command(*words)
    keys = [row["__key__"] for row in opened(s3, "out")]
    assert len(set(keys)) == len(keys) == 13


def test_a_pack_that_another_has_overtaken_writes_no_sample_twice(s3, command, photos, monkeypatch):
    def overtake(*_):
        monkeypatch.setattr(ledger.Ledger, "begin", begin)
        command("pack", photos, s3.url + "out")

    begin = ledger.Ledger.begin
    monkeypatch.setattr(ledger.Ledger, "begin", overtake)
    assert "another writer" in command("pack", photos, s3.url + "out", status=1)
    assert len(opened(s3, "out")) == 13


def test_records_are_packed_and_their_keys_stay_unique(s3, command, tmp_path):
    words = ["pack", table := tmp_path / "a.csv", s3.url + "out", "--records", "--key-column=id"]
    for lines in ("id,x\na,1\n", "id,x\na,1\nb,2\n"):
        table.write_text(lines)
        assert "packed 1 sample" in command(*words)
    assert [row["x"] for row in opened(s3, "out")] == [b"1", b"2"]


def test_a_version_goes_from_one_url_to_another(s3, command, tmp_path):
    s3.upload(write_numbered(tmp_path / "data", [3, 2]), "data/")
    command("commit", s3.url + "data")
    command("delete", s3.url + "data", "000001")
    for count in (4, 0):
        said = command("pack", s3.url + "data", s3.url + "out", "--version", 2)
        assert f"packed {count} samples" in said
    assert [int(row["__key__"]) for row in opened(s3, "out")] == [0, 2, 3, 4]
    assert "outside" in command("pack", s3.url + "data", s3.url + "data/a", "--version=2", status=1)


def test_derive_adds_rows_to_its_side_shards(s3, tmp_path):
    def lengths(samples):
        return [{"length": len(x["txt"])} for x in samples]

    dataset = ultar.Dataset(write_numbered(tmp_path / "data", [4, 5]))
    for out in (s3.url + "out", tmp_path / "out"):
        for rows in (dataset.select([1, 7]), dataset):
            derived = rows.derive(lengths, out, storage_options=s3.options)
            assert [int(x["length"]) for x in derived] == [len(x["txt"]) for x in rows]
    assert shards_of(s3, "out/") == local_shards_of(tmp_path / "out")


def test_extract_makes_no_local_folder_of_a_url(s3, command, tmp_path, monkeypatch):
    monkeypatch.chdir(write_numbered(tmp_path, [1]))
    assert "local folder" in command("extract", ".", s3.url + "out", status=1)
    assert not (tmp_path / "s3:").exists()


def test_export_writes_beside_the_shards_of_a_bucket_but_not_of_a_web_server(
    s3, http, command, tmp_path, capsys
):
    ultar.index(data := write_numbered(tmp_path / "data", [2, 2]))
    for bucket in (s3, http):
        bucket.upload(data, "data/")
    command("export", s3.url + "data/{0000,0001}.tar", "--to", "dali")
    assert {"data/0000.idx", "data/0001.idx"} < set(s3.names())
    assert main(["export", http.url + "data/0000.tar", "--to", "dali"]) == 1
    assert "data" in capsys.readouterr().err and "data/0000.idx" not in http.names()
