"""Ultar against servers that others wrote: SeaweedFS, nginx, and the clouds' emulators."""

import base64
import random
import traceback
from urllib.parse import quote
from urllib.request import Request, urlopen

import pytest
import real_servers
from real_servers import NGINX_REQUESTS_PER_SECOND, AzureBucket, GcsBucket, NginxBucket
from remote_support import Proxy, S3Bucket, Service, Status

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_numbered, write_tar
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.remote.servers import bucket as bucket_module
from ultar_dataloader.storage.storage import Storage

ROW_COUNTS = [30, 1, 20]
SHARDS = "{0000..0002}.tar"
ODD_NAMES = ["a b.tar", "a+b.tar", "100%.tar", "a%20b.tar", "données/猫.tar"]


@pytest.fixture(scope="session")
def seaweedfs_client(tmp_path_factory):
    with real_servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as client:
        yield client


@pytest.fixture(scope="session")
def nginx_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with real_servers.nginx(folder) as url:
        yield url, folder


@pytest.fixture(scope="session")
def azurite_url(tmp_path_factory):
    with real_servers.azurite(tmp_path_factory.mktemp("azurite")) as url:
        yield url


@pytest.fixture
def moto(s3):
    return s3


@pytest.fixture
def seaweedfs(seaweedfs_client):
    with Proxy(seaweedfs_client.meta.endpoint_url) as proxy:
        yield S3Bucket(proxy, seaweedfs_client)


@pytest.fixture
def nginx(nginx_site):
    url, folder = nginx_site
    with Proxy(url) as proxy:
        yield NginxBucket(proxy, folder)


@pytest.fixture
def azurite(azurite_url):
    with Proxy(azurite_url) as proxy:
        yield AzureBucket(proxy)


@pytest.fixture
def gcs(moto_client):
    with Proxy(moto_client.meta.endpoint_url) as proxy:
        yield GcsBucket(proxy, moto_client)


@pytest.fixture(params=["moto", "seaweedfs", "nginx", "azurite", "gcs"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def local(tmp_path):
    return write_numbered(tmp_path / "local", ROW_COUNTS, padding=3000)


def without_urls(samples):
    return [{**sample, "__url__": None} for sample in samples]


def assert_reads_alike(remote, local):
    assert remote.identity == local.identity
    assert without_urls(remote) == without_urls(local)
    for shuffle in (True, "blocks"):
        theirs, ours = (dataset.stream(shuffle=shuffle, seed=3) for dataset in (remote, local))
        assert without_urls(theirs) == without_urls(ours)
    keys = ["000050", "000000", "000030", "000017"]
    assert without_urls(remote.get_many(keys)) == without_urls(local.get_many(keys))


def everything_shown(error):
    return "".join(traceback.format_exception(error))


def test_shards_indexed_on_the_server_read_like_a_local_copy(bucket, local, tmp_path):
    bucket.upload(local)
    url = bucket.url if bucket.is_writable else bucket.url + SHARDS
    index_dir = None if bucket.is_writable else tmp_path / "indexes"

    reports = ultar.index(url, storage_options=bucket.options, keys=True, out_dir=index_dir)

    assert [(r["status"], r["rows"]) for r in reports] == [("indexed", n) for n in ROW_COUNTS]
    assert ("0000.tar.utix" in bucket.names()) == bucket.is_writable
    ultar.index(local, keys=True)
    remote = ultar.Dataset(
        url, storage_options=bucket.options, index_dir=index_dir, build_index=False
    )
    assert_reads_alike(remote, ultar.Dataset(local))
    again = ultar.index(url, storage_options=bucket.options, keys=True, out_dir=index_dir)
    assert {report["status"] for report in again} == {"current"}


def test_indexes_uploaded_from_a_local_run_serve(bucket, local):
    ultar.index(local, keys=True)
    bucket.upload(local, prefix="train/")

    remote = ultar.Dataset(bucket.url + "train/", storage_options=bucket.options, build_index=False)

    assert_reads_alike(remote, ultar.Dataset(local))
    assert {exchange.method for exchange in bucket.proxy.log} <= {"GET", "HEAD"}


def test_a_folder_needs_no_final_slash(bucket, local):
    # nginx redirects to the name with a slash, and refuses that with 403.
    ultar.index(local)
    bucket.upload(local, prefix="train/")

    remote = ultar.Dataset(bucket.url + "train", storage_options=bucket.options, build_index=False)

    assert numbers_of(remote) == list(range(sum(ROW_COUNTS)))


def test_a_dataset_without_indexes_writes_nothing_to_the_server(bucket, local):
    bucket.upload(local)
    names = bucket.names()

    remote = ultar.Dataset(bucket.url + SHARDS, storage_options=bucket.options)

    assert numbers_of(remote) == list(range(sum(ROW_COUNTS)))
    assert bucket.names() == names


@pytest.fixture
def oddly_named(tmp_path):
    """Row n is alone in the shard with the nth odd name."""
    for number, name in enumerate(ODD_NAMES):
        write_tar(tmp_path / "odd" / name, numbered_members([number]))
    return tmp_path / "odd"


def test_odd_names_can_be_given(bucket, oddly_named):
    bucket.upload(oddly_named)
    # A web address is percent-encoded, while an object's name is taken as it stands.
    spell = quote if bucket.url.startswith("http") else str

    urls = [bucket.url + spell(name) for name in ODD_NAMES]

    remote = ultar.Dataset(urls, storage_options=bucket.options)
    assert numbers_of(remote) == list(range(len(ODD_NAMES)))


def test_odd_names_are_found_in_a_folder(bucket, oddly_named):
    # A web server's folder is known by its manifest, and a bucket's by a listing.
    if bucket.is_writable:
        bucket.upload(oddly_named)
        ultar.index(bucket.url, storage_options=bucket.options)
        assert {f"{name}.utix" for name in ODD_NAMES} <= set(bucket.names())
    else:
        ultar.index(oddly_named)
        bucket.upload(oddly_named)

    remote = ultar.Dataset(bucket.url, storage_options=bucket.options, build_index=False)

    assert sorted(numbers_of(remote)) == list(range(len(ODD_NAMES)))


def test_an_object_replaced_by_one_of_the_same_size_is_stale(bucket, local):
    ultar.index(local)
    bucket.upload(local)
    remote = ultar.Dataset(bucket.url, storage_options=bucket.options)
    assert numbers_of([remote[0]]) == [0]

    bucket.put("0000.tar", bucket.get("0000.tar").replace(b"row 20", b"ROW 20"))

    with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar"):
        remote[20]


def test_an_object_replaced_before_opening_is_stale(bucket, local, tmp_path):
    ultar.index(local)
    bucket.upload(local)
    other = write_tar(tmp_path / "other.tar", numbered_members(range(100, 130), padding=3000))
    assert other.stat().st_size == (local / "0000.tar").stat().st_size

    bucket.put("0000.tar", other.read_bytes())

    with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar"):
        ultar.Dataset(bucket.url, storage_options=bucket.options, build_index=False)[20]


@pytest.mark.parametrize(
    ("server", "option"), [("seaweedfs", "secret_access_key"), ("azurite", "account_key")]
)
@pytest.mark.parametrize("name", ["", "0000.tar"], ids=["folder", "shard"])
def test_wrong_credentials_are_blamed_and_not_shown(request, local, server, option, name):
    bucket = request.getfixturevalue(server)
    bucket.upload(local)
    wrong = base64.b64encode(b"not the key that the server knows").decode()

    with pytest.raises(ultar.UltarError, match="credentials") as raised:
        ultar.Dataset(bucket.url + name, storage_options={**bucket.options, option: wrong})

    assert bucket.url.rstrip("/") in str(raised.value)
    assert {exchange.status for exchange in bucket.proxy.log} == {403}
    signatures = [x.headers.get("authorization", x.query)[-40:] for x in bucket.proxy.log]
    shown = everything_shown(raised.value)
    assert [secret for secret in (wrong, *signatures) if secret in shown] == []


def test_a_missing_object_is_named_without_secrets(bucket, local):
    bucket.upload(local)

    with pytest.raises(ultar.UltarError, match=r"0003\.tar.*404") as raised:
        ultar.Dataset(bucket.url + "{0000..0003}.tar", storage_options=bucket.options)

    secrets = [value for option, value in bucket.options.items() if option.endswith("_key")]
    assert [secret for secret in secrets if secret in everything_shown(raised.value)] == []
    assert "credentials" not in str(raised.value)


@pytest.mark.parametrize("limit", [None, 0.8 * NGINX_REQUESTS_PER_SECOND], ids=["untold", "told"])
def test_an_epoch_under_limit_req_ends_without_failure(nginx_site, tmp_path, limit):
    # Requests for different shards cannot be merged, so these outrun nginx's burst.
    local = write_numbered(tmp_path, [4] * 40)
    ultar.index(local)
    url, served = nginx_site
    with Proxy(url) as proxy:
        bucket = NginxBucket(proxy, served, limited=True)
        bucket.upload(local)

        remote = ultar.Dataset(bucket.url, max_requests_per_second=limit)
        numbers = numbers_of(remote.stream(shuffle=True, seed=1))

    assert sorted(numbers) == list(range(160))
    refused_count = sum(exchange.status == 503 for exchange in proxy.log)
    assert refused_count == 0 if limit else refused_count > 0


def test_shards_are_read_from_the_emulator_of_gcs(local, tmp_path, monkeypatch):
    with real_servers.gcs_emulator(tmp_path) as url:
        for shard in local.glob("*.tar"):
            upload = f"{url}/upload/storage/v1/b/bucket/o?uploadType=media&name={shard.name}"
            headers = {"Content-Type": "application/x-tar"}
            urlopen(Request(upload, shard.read_bytes(), headers)).close()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        for place in ("gs://bucket/" + SHARDS, local):
            ultar.index(place, keys=True, out_dir=tmp_path / "indexes" if place != local else None)
        assert_reads_alike(
            ultar.Dataset("gs://bucket/" + SHARDS, index_dir=tmp_path / "indexes"),
            ultar.Dataset(local),
        )


@pytest.fixture(params=["moto", "seaweedfs", "azurite", "gcs"])
def writable(request):
    bucket = request.getfixturevalue(request.param)
    return bucket, locate_given(bucket.url, Storage(storage_options=bucket.options))


def test_objects_are_written_listed_and_removed(writable):
    bucket, top = writable
    contents = {name: name.encode() for name in ODD_NAMES} | {"empty": b"", " spaced": b"x"}
    assert top.files() == {}
    for name, content in contents.items():
        (top / name).write(content)

    assert {name: bucket.get(name) for name in contents} == contents
    assert top.files() == {name: (top / name).stat() for name in contents}
    for name in contents:
        (top / name).remove()
    assert top.files() == {}


@pytest.mark.parametrize("size", [100, 21 << 20], ids=["whole", "in parts"])
def test_an_object_is_created_once_and_can_be_replaced(writable, monkeypatch, size):
    monkeypatch.setattr(bucket_module, "_PART_BYTES", 5 << 20)
    bucket, top = writable
    first, second = (random.Random(seed).randbytes(size) for seed in range(2))

    (top / "a").create(first)
    if isinstance(bucket, GcsBucket):
        # The stand-in ignores this header. GCS heeds it, but not for parts.
        assert [x.headers["x-goog-if-generation-match"] for x in bucket.proxy.log] == ["0"]
    else:
        with pytest.raises(FileExistsError):
            (top / "a").create(second)
    assert bucket.get("a") == first
    (top / "a").write(second)
    assert bucket.get("a") == second


def test_a_shard_writer_numbers_on_from_the_one_before(writable):
    url, options = writable[0].url + "out", writable[0].options
    for number in range(2):
        with ultar.ShardWriter(url, append=True, storage_options=options) as writer:
            writer.write({"__key__": f"{number:06d}", "cls": number})
    written = ultar.Dataset(url, storage_options=options, build_index=False)
    assert [sample["cls"] for sample in written] == [b"0", b"1"]


def test_azures_listing_goes_on_over_pages_and_leaves_out_folders(azurite):
    for name in ("a", "a/1", "a/2", "b//3"):
        azurite.put(name, b"" if name == "a" else b"x")

    def two_a_page(request):
        with urlopen(f"{azurite.proxy.url}{request.path}&maxresults=2") as answer:
            return Status(200, body=answer.read())

    with Service(two_a_page) as front:
        options = azurite.options | {"endpoint": f"{front.url}/{real_servers.AZURE_ACCOUNT}"}
        listed = locate_given(azurite.url, Storage(storage_options=options)).files()
    assert list(listed) == ["a/1", "a/2", "b//3"] and len(azurite.proxy.log) > 1
