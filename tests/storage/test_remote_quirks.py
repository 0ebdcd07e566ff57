"""Buckets and web servers as they really behave."""

import base64
import multiprocessing
import time
from urllib.parse import parse_qs

import pytest
from remote_support import (
    DropHeaders,
    FileServer,
    Hang,
    Reset,
    Service,
    Status,
    first_times,
    s3_error,
)
from tls_support import secure

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from ultar_dataloader import cli
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.remote.servers import bucket as bucket_module
from ultar_dataloader.storage.storage import Storage

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def local(tmp_path):
    return write_numbered(tmp_path / "local", [3, 3])


def run(*words, bucket=None):
    options = bucket.options.items() if bucket else []
    assert cli.main([*map(str, words), *(f"--storage-option={k}={v}" for k, v in options)]) == 0


def top_of(bucket, **options):
    return locate_given(bucket.url, Storage(storage_options=bucket.options | options))


def test_a_server_may_refuse_head(http, local):
    http.upload(local)
    http.proxy.rule = lambda x: Status(405) if x.method == "HEAD" else None
    assert numbers_of(ultar.Dataset(http.url + "000{0..1}.tar")) == [*range(6)]


def test_a_redirect_that_is_signed_for_get_is_followed_without_the_login(http, local):
    http.upload(local)
    http.proxy.rule = lambda x: None if (x.method, x.query) == ("GET", "sig=get") else Status(403)
    with Service(lambda x: Status(302, {"Location": f"{http.proxy.url}{x.path}?sig=get"})) as front:
        url = front.url.replace("//", "//me:secret@") + "/000{0..1}.tar"
        assert numbers_of(ultar.Dataset(url)) == [*range(6)]
    assert not any("authorization" in x.headers for x in http.proxy.log)


def test_a_redirect_cannot_lead_to_a_local_file(local):
    with (
        Service(lambda _: Status(302, {"Location": f"file://{local}/0000.tar"})) as front,
        pytest.raises(ultar.UltarError, match="scheme that is not allowed"),
    ):
        ultar.Dataset(front.url + "/0000.tar")


@pytest.mark.parametrize("typed", ["a%2Bb", "a+b"])
def test_a_web_url_is_sent_as_it_was_spelled(http, local, typed):
    http.upload(local, "a+b/")
    seen = []

    def note(request):
        seen.append(request.path)
        return Status(302, {"Location": http.proxy.url + request.path})

    with Service(note) as front:
        assert len(ultar.Dataset(f"{front.url}/{typed}/000{{0..1}}.tar")) == 6
    assert {x.split("/")[1] for x in seen if "/000" in x and ".tar" in x} == {typed}


def test_without_etag_or_date_the_cache_serves_no_old_member(http, local, tmp_path):
    http.upload(local)
    http.proxy.rule = lambda _: DropHeaders("etag", "last-modified")

    def opened():
        return ultar.Dataset(http.url + "0000.tar", cache_dir=tmp_path / "members")

    dataset = opened()
    assert [dataset[1]["txt"], dataset[1]["txt"]] == [b"row 1"] * 2
    assert dataset.stats()["cache_hits"]
    http.put("0000.tar", http.get("0000.tar").replace(b"row 1", b"new 1"))
    assert opened()[1]["txt"] == b"new 1"


def without_list_bucket(bucket):
    """As S3 answers then."""
    names = set(bucket.names())
    start = len(f"/{bucket.name}/") if bucket.is_writable else 1
    denied = s3_error(403, "AccessDenied")
    bucket.proxy.rule = lambda x: None if x.path[start:] in names else denied


@pytest.mark.parametrize("kind", ["s3", "http"])
@pytest.mark.parametrize("name", ["data/", "data/000{0..1}.tar", "store"])
def test_versions_open_where_the_absent_is_denied(request, kind, name, local, tmp_path):
    bucket = request.getfixturevalue(kind)
    run("commit", local)
    run("delete", local, "000001")
    run("push", local, tmp_path / "store")
    bucket.upload(local, "data/")
    bucket.upload(tmp_path / "store", "store/")
    without_list_bucket(bucket)
    dataset = ultar.Dataset(bucket.url + name, storage_options=bucket.options)
    assert numbers_of(dataset) == [0, 2, 3, 4, 5]
    if "{" not in name:
        assert len(ultar.Dataset(bucket.url + name, storage_options=bucket.options, version=1)) == 6


def test_one_denied_record_is_not_taken_for_the_end_of_a_history(http, local):
    run("commit", local)
    run("delete", local, "000001")
    http.upload(local)
    http.proxy.rule = lambda x: Status(403) if x.path.endswith("00000002") else None
    with pytest.raises(ultar.VersionError, match=r"00000002.*hidden"):
        ultar.Dataset(http.url)


def test_folder_markers_and_odd_keys_harm_neither_a_listing_nor_a_push(s3, local, tmp_path):
    s3.upload(local, "data/train/")
    for name in ("data/", "data/train/", "data/empty/", "logs//today.txt"):
        s3.put(name, b"")
    assert len(ultar.Dataset(s3.url, storage_options=s3.options)) == 6
    run("commit", s3.url + "data", bucket=s3)
    run("push", s3.url + "data", tmp_path / "store", bucket=s3)
    run("pull", tmp_path / "store", tmp_path / "back")
    assert numbers_of(ultar.Dataset(tmp_path / "back")) == [*range(6)]
    assert not (tmp_path / "back/empty").exists()


def test_a_shard_whose_key_has_two_slashes_is_not_left_out_in_silence(s3, local):
    s3.upload(local, "data/")
    s3.put("data/more//0002.tar", s3.get("data/0000.tar"))
    with pytest.raises(ultar.DamagedShardError, match=r"has //.*rename it"):
        ultar.Dataset(s3.url + "data", storage_options=s3.options)


def test_an_object_is_removed_without_the_bulk_call(s3):
    s3.put("a", b"")
    top = top_of(s3)
    (top / "a").remove()
    assert (s3.names(), [x.method for x in s3.proxy.log]) == ([], ["DELETE"])


def test_a_listing_goes_on_at_the_page_that_failed_and_keeps_the_limit():
    asked = []

    def respond(request):
        number = int(parse_qs(request.path.partition("?")[2]).get("continuation-token", [0])[0])
        asked.append((number, time.monotonic()))
        if len(asked) == 3:
            return Status(500)
        more = f"<NextContinuationToken>{number + 1}</NextContinuationToken>" * (number < 5)
        entry = f"<Contents><Key>{number}</Key><Size>1</Size><ETag>a</ETag></Contents>"
        return Status(200, body=f"<ListBucketResult>{entry}{more}</ListBucketResult>".encode())

    with Service(respond) as service:
        options = {"endpoint": service.url, "anon": True}
        storage = Storage(storage_options=options, max_requests_per_second=10)
        assert list(locate_given("s3://b/", storage).files()) == list("012345")
    assert [number for number, _ in asked] == [0, 1, 2, 2, 3, 4, 5]
    assert asked[-1][1] - asked[0][1] > 0.4


def test_an_upload_repeats_only_the_part_that_failed(s3, monkeypatch):
    monkeypatch.setattr(bucket_module, "_PART_BYTES", 5 << 20)
    content = bytes(range(256)) * (21 << 12)
    s3.proxy.rule = first_times(1, Status(500), lambda x: "partNumber=3" in x.query)
    top = top_of(s3)
    with (top / "large").replacing() as file:
        file.write(content)
    parts = [parse_qs(x.query)["partNumber"][0] for x in s3.proxy.log if x.method == "PUT"]
    assert sorted(parts) == list("123345") and s3.get("large") == content


def test_the_time_to_send_a_body_is_no_silence(s3):
    s3.proxy.rule = lambda _: Hang(1)
    top = top_of(s3, read_timeout=0.3, max_retries=0)
    (top / "slow").create(bytes(1 << 20))
    assert len(s3.get("slow")) == 1 << 20


@pytest.mark.parametrize("fault", [s3_error(409, "ConditionalRequestConflict"), Reset()])
def test_a_conflict_of_conditional_writes_is_tried_again(s3, fault):
    s3.proxy.rule = first_times(2, fault)
    top = top_of(s3)
    (top / "record").create(b"mine")
    assert s3.get("record") == b"mine"
    with pytest.raises(FileExistsError):
        (top / "record").create(b"another")


@pytest.mark.parametrize("trust", ["variable", "option", None])
def test_a_certificate_must_be_trusted(local, tmp_path, monkeypatch, trust):
    certificate = secure(server := FileServer(local), tmp_path)
    if trust == "variable":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    options = {"root_certificate": certificate.read_text()} if trust == "option" else {}
    with server:
        url = server.url + "/000{0..1}.tar"
        if trust:
            stream = ultar.Dataset(url, storage_options=options).stream(epochs=3)
            assert numbers_of(stream) == [*range(6)] * 3
        else:
            with pytest.raises(ultar.UltarError, match="certificate is not trusted"):
                ultar.Dataset(url)


@pytest.mark.parametrize("name", ["a/../b", "a//b", "./b"])
def test_a_name_that_a_client_would_tidy_is_refused(s3, name):
    with pytest.raises(OSError, match="rename it"):
        (top_of(s3) / name).write(b"")
    assert not s3.proxy.log


def test_a_redirect_does_not_turn_a_write_into_an_empty_one(s3):
    s3.proxy.rule = first_times(1, Status(302, {"Location": f"{s3.proxy.url}/{s3.name}/a"}))
    with pytest.raises(OSError, match="302"):
        (top_of(s3) / "a").write(b"content")
    assert s3.names() == []


def test_parts_that_cannot_be_joined_are_removed(s3, monkeypatch):
    monkeypatch.setattr(bucket_module, "_PART_BYTES", 100)
    late = s3_error(200, "InternalError")
    s3.proxy.rule = lambda x: late if x.method == "POST" and "uploadId" in x.query else None
    with pytest.raises(OSError, match=r"2 attempts.*InternalError"):
        (top_of(s3, max_retries=1) / "a").write(bytes(500))
    assert not s3.client.list_multipart_uploads(Bucket=s3.name).get("Uploads")


def test_a_write_gives_up_on_a_silent_server(s3):
    s3.proxy.rule = lambda _: Hang(60)
    with pytest.raises(OSError, match="no answer came in time"):
        (top_of(s3, read_timeout=0.3, max_retries=0) / "a").write(b"content")


def test_new_objects_are_encrypted_as_asked(s3):
    (top_of(s3, server_side_encryption="aws:kms", sse_kms_key_id="mine") / "a").write(b"content")
    assert s3.client.head_object(Bucket=s3.name, Key="a")["SSEKMSKeyId"] == "mine"


def test_a_customers_key_goes_with_writes_and_reads(s3):
    key = base64.b64encode(bytes(32)).decode()
    file = top_of(s3, server_side_encryption="sse-c", sse_customer_key_base64=key) / "a"
    file.write(b"content")
    assert file.read() == b"content"
    assert {x.headers["x-amz-server-side-encryption-customer-key"] for x in s3.proxy.log} == {key}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_beside_its_parent(s3):
    top = top_of(s3)
    (top / "before").write(b"")
    child = multiprocessing.get_context("fork").Process(target=(top / "child").write, args=[b""])
    child.start()
    (top / "parent").write(b"")
    child.join()
    assert s3.names() == ["before", "child", "parent"]
