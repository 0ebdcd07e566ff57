"""Opening and indexing URLs."""

import json
import os
import pickle
import re
import subprocess
import sys

import pytest
from remote_support import Status, is_payload

import ultar_dataloader as ultar
from support import REPOSITORY, numbered_members, numbers_of, run_index, write_numbered, write_tar
from ultar_dataloader import cli

SCRIPT = REPOSITORY / "examples" / "lua" / "read_shard.lua"

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def local(tmp_path):
    return write_numbered(tmp_path / "local", [300, 20, 5])


@pytest.fixture(params=["s3", "http"])
def indexed(request, local):
    """A folder `data` that was indexed before its upload."""
    bucket = request.getfixturevalue(request.param)
    ultar.index(local, keys=True, meta_rule=".json:.n")
    bucket.upload(local, "data/")
    return bucket


def opened(bucket, name="data/", **options):
    return ultar.Dataset(bucket.url + name, storage_options=bucket.options, **options)


def shard_reads(bucket):
    return list(filter(is_payload, bucket.proxy.log))


def deny_writes(exchange):
    return Status(403) if exchange.method in ("PUT", "POST", "DELETE") else None


@pytest.mark.parametrize("name", ["data/", "data", "data/{0000..0002}.tar"])
def test_a_url_is_the_same_dataset_as_its_local_copy(indexed, local, name):
    remote, near = opened(indexed, name, build_index=False), ultar.Dataset(local)
    assert not shard_reads(indexed)
    assert remote.shards == [f"{indexed.url}data/{i:04d}.tar" for i in range(3)]
    assert remote.identity == near.identity
    for shuffle in (False, True, "blocks"):
        assert numbers_of(remote.stream(shuffle=shuffle)) == numbers_of(
            near.stream(shuffle=shuffle)
        )
    assert remote.get("000310") == near[310] | {"__url__": remote.shards[1]}
    assert remote.metadata(".n").tolist() == list(range(325))
    assert {x.method for x in indexed.proxy.log} <= {"GET", "HEAD"}


def test_a_bucket_takes_wildcards_and_passes_hidden_names_over(s3, local):
    for prefix in ("a/", "b/", "b/.git/"):
        s3.upload(local, prefix)
    assert len(opened(s3, "")) == len(opened(s3, "*")) == 650
    assert opened(s3, "?/*[12].tar").shards == [
        f"{s3.url}{folder}/000{i}.tar" for folder in "ab" for i in (1, 2)
    ]
    for name, words in (("c/", "holds no"), ("a/x*.tar", "no shard matches")):
        with pytest.raises(ultar.DamagedShardError, match=words):
            opened(s3, name)


def test_a_web_folder_needs_a_manifest(http, local, tmp_path):
    http.upload(local, "data/")
    for name in ("data/", "data/*.tar"):
        with pytest.raises(ultar.UltarError, match=r"cannot list a folder.*pattern"):
            opened(http, name)
    ultar.index(local, out_dir=tmp_path / "out")
    assert numbers_of(opened(http, index_dir=tmp_path / "out", build_index=False)) == [*range(325)]


def test_indexing_writes_beside_the_shards_and_then_finds_them_current(s3, local):
    s3.upload(local, "data/")
    options = {"keys": True, "storage_options": s3.options}
    assert [x["status"] for x in ultar.index(s3.url + "data", **options)] == ["indexed"] * 3
    ultar.index(local, keys=True)
    for path in local.glob("ultar.*"):
        assert s3.get(f"data/{path.name}") == path.read_bytes()
    s3.proxy.log.clear()
    assert [x["status"] for x in ultar.index(s3.url + "data", **options)] == ["current"] * 3
    assert {x.method for x in s3.proxy.log} <= {"GET", "HEAD"} and not shard_reads(s3)

    s3.put("data/0002.tar", write_tar(local / "x", numbered_members(range(900, 905))).read_bytes())
    assert [x["status"] for x in ultar.index(s3.url + "data", **options)][1:] == [
        "current",
        "indexed",
    ]
    assert opened(s3).index_of("000904") == 324


def test_a_dataset_builds_in_the_cache_and_notices_a_new_object(s3, local, cache):
    s3.upload(local, "data/")
    assert numbers_of(opened(s3)) == [*range(325)]
    assert len(s3.names()) == len(list(cache.rglob("*.utix"))) == 3
    s3.proxy.log.clear()
    opened(s3)
    assert len(s3.proxy.log) == 1
    s3.put("data/0002.tar", write_tar(local / "x", numbered_members(range(900, 905))).read_bytes())
    assert numbers_of(opened(s3))[-1] == 904


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_a_store_that_refuses_writes_is_indexed_into_the_cache(request, kind, local):
    bucket = request.getfixturevalue(kind)
    bucket.upload(local, "data/")
    bucket.proxy.rule = deny_writes
    name = "data/{0000..0002}.tar"
    ultar.index(bucket.url + name, keys=True, meta_rule=".json:.n", storage_options=bucket.options)
    dataset = opened(bucket, name)
    assert (dataset.index_of("000301"), dataset.metadata(".n")[301]) == (301, 301)


def test_indexes_may_lie_on_the_other_side(s3, local, tmp_path):
    s3.upload(local, "data/")
    for shards, indexes in ((s3.url + "data", tmp_path / "out"), (local, s3.url + "out")):
        ultar.index(shards, out_dir=indexes, keys=True, storage_options=s3.options)
        dataset = ultar.Dataset(
            shards, index_dir=indexes, build_index=False, storage_options=s3.options
        )
        assert numbers_of([dataset.get("000324")]) == [324]
    assert (tmp_path / "out/0001.tar.utix").exists() and "out/0001.tar.utix" in s3.names()
    s3.proxy.rule = deny_writes
    with pytest.raises(ultar.UltarError, match=r"0000\.tar\.utix: it cannot be written"):
        ultar.index(local, out_dir=s3.url + "denied", storage_options=s3.options)


def test_a_shard_of_large_members_is_not_downloaded(http, tmp_path):
    shard = write_tar(tmp_path / "a.tar", numbered_members(range(40), padding=500_000))
    http.put("a.tar", shard.read_bytes())
    assert len(opened(http, "a.tar")) == 40
    assert sum(x.body_bytes for x in http.proxy.log) < shard.stat().st_size / 20


def test_a_large_index_is_read_by_range(http, tmp_path):
    write_tar(tmp_path / "a/a.tar", ((f"{n:032x}"[::-1] + ".txt", b"") for n in range(20_000)))
    ultar.index(tmp_path / "a")
    http.upload(tmp_path / "a")
    assert opened(http, "")[15_000]["__key__"] == f"{15_000:032x}"[::-1]
    assert sum(x.body_bytes for x in http.proxy.log) < len(http.get("a.tar.utix")) / 3


def test_tables_and_shards_are_joined_across_stores(s3, http, local):
    s3.upload(local, "data/")
    s3.put("data/labels.csv", b"key,cls\n000007,cat\n")
    http.put("a.tar", write_tar(local / "x", [("000007.cap", b"a cat")]).read_bytes())
    joined = opened(s3).join(s3.url + "data/", on="key").join(opened(http, "a.tar"))
    assert [(x["cls"], x["cap"]) for x in joined] == [(b"cat", b"a cat")]
    s3.put("data/labels.csv", b"key,cls\n000007,dog\n")
    assert opened(s3).join(s3.url + "data/labels.csv")[0]["cls"] == b"dog"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_survives_forks_and_a_pickle_in_the_middle_of_an_epoch(indexed):
    dataset = opened(indexed)
    stream = dataset.stream(shuffle=True, budget_bytes=50_000)
    head = numbers_of([next(stream), dataset.get("000001")])[:1]

    def is_whole(depth):
        if not (child := os.fork()):
            rest = numbers_of(pickle.loads(pickle.dumps(stream)))
            is_right = sorted(head + rest) == [*range(325)] and dataset.index_of("000324") == 324
            os._exit(not (is_right and (depth == 1 or is_whole(depth - 1))))
        return os.waitpid(child, 0)[1] == 0

    assert is_whole(2)
    assert sorted(head + numbers_of(stream)) == [*range(325)]


def test_a_script_opens_urls(indexed):
    def rows(name):
        config = {"tar_path": indexed.url + name}
        return list(ultar.DataLoader.from_file(SCRIPT, config, storage_options=indexed.options))

    assert [row[".txt"] for row in rows("data/0000.tar")] == [b"row %d" % n for n in range(300)]
    assert len(shard_reads(indexed)) < 10
    with pytest.raises(ultar.ScriptError, match=r"none\.tar.*no such object"):
        rows("none.tar")


def test_the_commands_take_urls(s3, local, tmp_path, capfd):
    def run(command, *words):
        options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
        assert cli.main([command, s3.url + "data", *map(str, words), *options]) == 0
        return capfd.readouterr().out

    s3.upload(local, "data/")
    assert [json.loads(x)["rows"] for x in run("index", "--json").splitlines()] == [300, 20, 5]
    assert run("index", "--keys").startswith("0 indexed, 3 current, 0 failed: 325 rows")
    assert json.loads(run("info", "--json"))["rows"] == len(run("ls").splitlines()) == 325
    assert json.loads(run("verify", "--json"))["key_index"]["state"] == "current"
    assert run("cat", "000322", "txt") == "row 322"
    run("extract", tmp_path / "out", "000003")
    assert (tmp_path / "out/000003.txt").read_text() == "row 3"
    run("export", "--to", "energon", "--sqlite")
    assert cli.main(["export", str(local), "--to", "energon"]) == 0
    assert s3.get("data/0001.tar.idx") == (local / "0001.tar.idx").read_bytes()
    assert s3.get("data/.nv-meta/index.sqlite").startswith(b"SQLite")


def test_the_binary_says_where_urls_go():
    result = run_index("https://me:hunter2@host.invalid/a.tar")
    assert result.returncode == 2
    assert "ultar-dataloader index" in result.stderr and "hunter2" not in result.stderr


@pytest.mark.parametrize("source", ["variables", "profile", "fsspec"])
def test_credentials_come_from_the_usual_places(s3, local, tmp_path, monkeypatch, source):
    s3.upload(local)
    endpoint, options = s3.options["endpoint"], {}
    # Should the keys be missed, the search must end on this machine.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", endpoint)
    if source == "variables":
        for name, value in (("ACCESS_KEY_ID", "MINE"), ("SECRET_ACCESS_KEY", "x")):
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    elif source == "profile":
        (tmp_path / "keys").write_text("[work]\naws_access_key_id = MINE\naws_secret_access_key=x")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        monkeypatch.setenv("AWS_PROFILE", "work")
        options = {"endpoint": endpoint}
    else:
        options = {"key": "MINE", "secret": "x", "client_kwargs": {"endpoint_url": endpoint}}
    assert len(ultar.Dataset(s3.url, storage_options=options)) == 325
    assert all("Credential=MINE/" in x.headers["authorization"] for x in s3.proxy.log)


def test_wrong_arguments_are_refused_at_once(s3):
    with pytest.raises(ValueError, match="regoin"):
        ultar.Dataset(s3.url, storage_options=s3.options | {"regoin": "x"})
    for name, value in (("cache_size", "big"), ("max_requests_per_second", 0)):
        with pytest.raises(ValueError, match=name):
            opened(s3, **{name: value})
    with pytest.raises(TypeError, match="cache_folder"):
        opened(s3, cache_folder="x")
    assert not s3.proxy.log


def test_without_pycurl_the_extra_is_named():
    code = "import sys; sys.modules['pycurl'] = None; import ultar_dataloader as u; "
    command = [sys.executable, "-c", code + "u.Dataset('http://127.0.0.1:9/a.tar')"]
    assert (
        "ultar-dataloader[remote]" in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_the_manuals_example_runs(s3, tmp_path, monkeypatch):
    s3.upload(write_numbered(tmp_path / "local", [120, 120]), "data/")
    for name, value in s3.options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs/remote.md").read_text().replace("s3://bucket/", s3.url)
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", page)
    exec(example, {})
    assert "data/ultar.keys" in s3.names()


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_plans_and_windows_work_on_a_joined_subset_of_remote_shards(http, tmp_path, shuffle):
    ultar.index(local := write_numbered(tmp_path / "planned", [30, 30]))
    http.upload(local)
    (tmp_path / "t.csv").write_text("key,n\n" + "".join(f"{n:06d},{n % 7}\n" for n in range(9, 60)))

    def results(path):
        dataset = ultar.Dataset(path).select(range(0, 60, 2)).join(tmp_path / "t.csv")
        stream = dataset.stream(shuffle=shuffle, plan=ultar.Bins(dataset.metadata("n"), 10))
        windows = dataset.windows("txt", dtype="uint8", length=13)
        return [[int(x["n"]) for x in group] for group in stream], [
            x["txt"].tobytes() for x in windows
        ]

    groups, windows = results(http.url)
    assert (groups, windows) == results(local) and windows
    assert sum(map(len, groups)) == 25 and max(map(sum, groups)) == 10
