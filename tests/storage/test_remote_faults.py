"""Servers that fail, objects that change, and secrets that must not show."""

import gc
import json
import random
import tarfile
import threading
import traceback

import pytest
from remote_support import (
    DropHeaders,
    Hang,
    IgnoreRange,
    Reset,
    ShortBody,
    Status,
    free_ports,
    is_payload,
)

import ultar_dataloader as ultar
from support import REPOSITORY, numbers_of, write_numbered
from ultar_dataloader.storage.urls import Secrets, split_secret

FAULTS = [Reset(), ShortBody(), Status(500), Status(502), Hang(0.6)]
SCRIPT = REPOSITORY / "examples" / "lua" / "read_shard.lua"

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def local(tmp_path):
    folder = write_numbered(tmp_path / "local", [30, 2], padding=10_000)
    ultar.index(folder)
    return folder


@pytest.fixture(params=["s3", "http"])
def bucket(request, local):
    bucket = request.getfixturevalue(request.param)
    bucket.upload(local)
    return bucket


def opened(bucket, name="", **options):
    return ultar.Dataset(bucket.url + name, storage_options=bucket.options | options)


def for_shards(fault):
    return lambda x: fault if is_payload(x) else None


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: type(fault).__name__)
def test_a_fault_that_passes_is_retried(bucket, fault):
    is_hang = isinstance(fault, Hang)
    dataset, faults = opened(bucket, read_timeout=0.3 if is_hang else 30), [fault] * 2
    bucket.proxy.rule = lambda x: faults.pop() if faults and for_shards(True)(x) else None
    assert numbers_of([dataset[3]]) == [3]
    # On a busy machine, a sound answer may be late too.
    counts = range(3, 11) if is_hang else [3]
    # libcurl itself replaces an old connection that it finds reset.
    assert dataset.stats()["requests"] in ([1, 2, 3] if isinstance(fault, Reset) else counts)


def test_indexing_and_reading_go_on_through_faults_at_random(s3, local):
    for shard in local.glob("*.tar"):
        s3.put(shard.name, shard.read_bytes())
    chance = random.Random(0)
    s3.proxy.rule = lambda _: chance.choice(FAULTS[:4]) if chance.random() < 0.25 else None
    ultar.index(s3.url, keys=True, storage_options=s3.options)
    dataset = opened(s3)
    assert dataset.identity == ultar.Dataset(local).identity
    assert numbers_of(dataset.get(f"{n:06d}") for n in range(32)) == [*range(32)]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Reset(), "connection was lost"), (ShortBody(), "cut short"), (Status(500), "answered 500")],
)
def test_retries_have_a_bound_and_the_dataset_works_again_afterwards(bucket, fault, cause):
    dataset = opened(bucket, max_retries=2)
    bucket.proxy.rule = for_shards(fault)
    with pytest.raises(ultar.UltarError, match=rf"0000\.tar: giving up after 3 attempts.*{cause}"):
        dataset[3]
    bucket.proxy.rule = None
    assert numbers_of([dataset[3]]) == [3]


def test_a_server_that_is_down_is_no_damaged_shard():
    url = f"http://127.0.0.1:{free_ports(1)[0]}/{{0..99}}.tar"
    with pytest.raises(ultar.UltarError, match="connection was refused") as error:
        ultar.Dataset(url, skip_damaged=True, storage_options={"max_retries": 1})
    assert type(error.value) is ultar.UnavailableError


@pytest.mark.parametrize(
    ("fault", "words"),
    [(IgnoreRange(), "ignores Range"), (Status(403), r"denied \(403"), (Status(404), r"\(404\)")],
)
def test_a_refusal_has_its_own_message_and_is_not_retried(bucket, fault, words, tmp_path):
    dataset = opened(bucket)
    bucket.proxy.rule = for_shards(fault)
    with pytest.raises(ultar.UltarError, match=rf"0000\.tar: .*{words}") as error:
        dataset[3]
    assert isinstance(error.value, ultar.DamagedShardError) == ("404" in words)
    # The engine may ask by itself, and then leaves the answer to Python.
    assert sum(map(bool, map(for_shards(True), bucket.proxy.log))) in (1, 2)
    with pytest.raises(ultar.UltarError, match=rf"0001\.tar: .*{words}"):
        ultar.index(bucket.url + "0001.tar", out_dir=tmp_path / "x", storage_options=bucket.options)


@pytest.mark.parametrize("heeds_if_match", [True, False])
def test_a_replaced_object_is_stale_even_with_the_same_headers(bucket, heeds_if_match):
    dataset = opened(bucket)
    dataset[0]
    bucket.put("0000.tar", bucket.get("0000.tar").replace(b"row 3.", b"new 3."))
    if not heeds_if_match:
        bucket.proxy.rule = lambda x: x.headers.pop("if-match", None) and None
    with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar: the object has been replaced"):
        dataset[3]


def test_without_etags_a_shard_is_still_read_and_checked(http, local):
    http.upload(local)
    http.proxy.rule = lambda _: DropHeaders("etag", "last-modified")
    dataset = opened(http)
    assert numbers_of(dataset) == [*range(32)]
    http.put("0000.tar", http.get("0000.tar").replace(b"000003.txt", b"000009.txt"))
    with pytest.raises(ultar.StaleIndexError):
        dataset[3]


def test_members_that_were_appended_in_place_are_noticed_within_an_epoch(bucket, local):
    size = (local / "0001.tar").stat().st_size
    with tarfile.open(local / "0001.tar", "a") as tar:
        tar.addfile(tarfile.TarInfo("more.txt"))
    assert (local / "0001.tar").stat().st_size == size
    bucket.put("0001.tar", (local / "0001.tar").read_bytes())
    with pytest.raises(ultar.StaleIndexError, match="no longer ends"):
        list(opened(bucket))


def test_an_empty_or_cut_object_is_named(bucket):
    bucket.put("empty.tar", b"")
    with pytest.raises(ultar.DamagedShardError, match=r"empty\.tar: .*empty"):
        opened(bucket, "empty.tar")
    for index in (bucket.get("0001.tar.utix")[:-9], b""):
        bucket.put("0001.tar.utix", index)
        with pytest.raises(ultar.DamagedIndexError, match=r"0001\.tar\.utix"):
            opened(bucket, "0001.tar")


def test_a_stream_closes_while_its_requests_hang_and_the_threads_end(http, local):
    http.upload(local)
    before, released = set(threading.enumerate()), threading.Event()
    stream = opened(http).stream(budget_bytes=200_000)

    def hang_after_the_first_rows(exchange):
        if for_shards(True)(exchange) and (exchange.path, exchange.range[0]) != ("/0000.tar", 0):
            released.wait()

    http.proxy.rule = hang_after_the_first_rows
    next(stream)
    stream.close()
    released.set()
    del stream
    gc.collect()
    ours = [x for x in set(threading.enumerate()) - before if x.name == "ultar-remote"]
    for thread in ours:
        thread.join(60)
    assert not any(thread.is_alive() for thread in ours)


def test_secrets_are_sent_and_show_nowhere(http, local, cache, tmp_path, capfd):
    for shard in local.glob("*.tar"):
        http.put(shard.name, shard.read_bytes())
    host = http.url.replace("//", "//me:hunter2@")
    urls = [f"{host}000{i}.tar?X-Amz-Signature=hunter{i}" for i in range(2)]

    def check_signature(x):
        is_signed = x.query == f"X-Amz-Signature=hunter{x.path[4:5]}" and x.path.endswith(".tar")
        is_known = x.headers.get("authorization") == "Basic bWU6aHVudGVyMg=="
        return None if is_signed and is_known and x.method == "GET" else Status(403)

    http.proxy.rule = check_signature
    dataset = ultar.Dataset(urls, cache_dir=tmp_path / "members", cache_size="2MB")
    stream = dataset.stream()
    shown = [dataset.shards, [x["__url__"] for x in stream], stream.state_dict(), repr(dataset)]
    assert dataset.shards == [f"{http.url}000{i}.tar" for i in range(2)]
    for status in (400, 403, 404, 500):
        http.proxy.rule = lambda x, status=status: Status(status, body=x.query.encode())
        options = {"storage_options": {"max_retries": 0}}
        script = ultar.DataLoader.from_file(SCRIPT, {"tar_path": urls[0]}, debug=True, **options)
        for fail in (lambda: ultar.Dataset(urls, **options), script.__iter__().__next__):  # noqa: B023
            with pytest.raises(ultar.UltarError, match=str(status)) as error:
                fail()
            shown.append(traceback.format_exception(error.value, limit=0))
    files = [x for folder in (cache, tmp_path / "members") for x in folder.rglob("*")]
    shown += [[str(x), x.is_file() and x.read_bytes().decode("latin-1")] for x in files]
    assert "hunter" not in json.dumps([shown, capfd.readouterr()])


def test_a_script_resumes_with_a_url_that_was_signed_again(http, local):
    http.upload(local)
    first, second = (
        ultar.DataLoader.from_file(SCRIPT, {"tar_path": f"{http.url}0000.tar?sig={signature}"})
        for signature in "ab"
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 29


def test_a_secret_stays_with_its_host():
    secrets = Secrets()
    secrets.keep(*split_secret("https://me:hunter2@host.invalid?sig=x"), may_replace=False)
    assert secrets.of("https://host.invalid/a.tar") == ("me:hunter2", "sig=x")
    assert secrets.of("https://host.invalid.other.invalid/a.tar") == ("", "")


def test_two_objects_that_differ_only_in_their_query_are_refused(http):
    with pytest.raises(ValueError, match="two queries"):
        ultar.Dataset([f"{http.url}get?file={name}.tar" for name in "ab"])


def test_two_objects_that_fail_at_once_keep_their_own_messages(http, local):
    http.upload(local)
    statuses = {"/0000.tar": 401, "/0001.tar": 403}
    http.proxy.rule = lambda x: Status(statuses[x.path]) if x.path in statuses else None
    with pytest.raises(ultar.UltarError, match=r"0000\.tar: .*\(401\).*\n.*0001\.tar: .*\(403\)"):
        ultar.Dataset(http.url + "000{0..1}.tar")
