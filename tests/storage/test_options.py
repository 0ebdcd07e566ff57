"""The `storage_options` that people have for pandas, and the AWS tools' own settings."""

import base64
import contextlib
import select
import socket
import ssl
import types

import botocore
import pytest
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from remote_support import Handler, Proxy, Server
from tls_support import secure

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.storage import Storage

pytestmark = pytest.mark.usefixtures("cache")

KEYS = {"key": "MINE", "secret": "secret"}
FSSPEC = {"use_listings_cache": False, "skip_instance_cache": True, "listings_expiry_time": 5}


@pytest.fixture
def cloud(http, tmp_path):
    ultar.index(folder := write_numbered(tmp_path / "local", [3]))
    for prefix in ("bucket/", ""):
        http.upload(folder, prefix)
    return http.proxy


@pytest.fixture
def secured(cloud, tmp_path):
    certificate = secure(proxy := Proxy(cloud.url), tmp_path)
    with proxy:
        proxy.certificate = certificate
        yield proxy


def read(root, **options):
    dataset = ultar.Dataset(f"{root}/0000.tar", storage_options={"max_retries": 0} | options)
    # The engine makes the later requests by itself.
    assert numbers_of(dataset[i] for i in range(3)) == [0, 1, 2]


def sent(cloud, header="authorization"):
    return {x.headers.get(header) for x in cloud.log}


def test_s3fs(cloud):
    read(
        "s3://bucket",
        **FSSPEC,
        anon=False,
        default_fill_cache=False,
        version_aware=True,
        client_kwargs={
            "endpoint_url": cloud.url,
            "region_name": "eu-west-3",
            "aws_access_key_id": "MINE",
            "aws_secret_access_key": "secret",
            "verify": True,
        },
        config_kwargs={
            "retries": {"max_attempts": 3, "mode": "adaptive"},
            "read_timeout": 60,
            "user_agent": "me",
            "s3": {"addressing_style": "path", "payload_signing_enabled": False},
        },
    )
    assert all("=MINE/" in x and "/eu-west-3/" in x for x in sent(cloud))
    assert sent(cloud, "user-agent") == {"me"}


def test_botocores_unsigned_is_anonymous(cloud):
    unsigned = {"signature_version": botocore.UNSIGNED}
    read("s3://bucket", endpoint_url=cloud.url, config_kwargs=unsigned)
    assert sent(cloud) == {None}


def test_s3fs_options_for_new_objects(s3):
    extra = {"ServerSideEncryption": "AES256", "StorageClass": "STANDARD_IA", "ACL": "private"}
    storage = Storage(storage_options=s3.options | {"s3_additional_kwargs": extra})
    locate_given(s3.url + "a", storage).write(b"a")
    head = s3.client.head_object(Bucket=s3.name, Key="a")
    assert (head["ServerSideEncryption"], head["StorageClass"]) == ("AES256", "STANDARD_IA")
    assert sent(s3.proxy, "x-amz-acl") == {"private"}


@pytest.mark.parametrize(("payer", "charged"), [(True, "mine"), ("other", "other"), (False, None)])
def test_gcsfs(cloud, payer, charged):
    options = {"project": "mine", "access": "read_only", "token": "t", "requests_timeout": 20}
    read("gs://bucket", **FSSPEC, **options, endpoint_url=cloud.url, requester_pays=payer)
    assert sent(cloud, "x-goog-user-project") == {charged}


@pytest.mark.parametrize(
    "credential",
    ["a2V5", "?sv=1&sig=x", AzureSasCredential("sig=x"), AzureNamedKeyCredential("a", "a2V5")],
    ids=["key", "signature", "signature's object", "key's object"],
)
def test_adlfs_credentials(cloud, credential):
    read("abfs://bucket", account_name="a", endpoint=cloud.url, credential=credential, blocksize=9)
    assert all("sig=" in x.query for x in cloud.log)


@pytest.mark.parametrize("is_ambient", [False, True])
def test_an_azure_connection_string(cloud, monkeypatch, is_ambient):
    text = (
        f"DefaultEndpointsProtocol=http;AccountName=a;AccountKey=a2V5cw==;BlobEndpoint={cloud.url};"
    )
    if is_ambient:
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    read("az://bucket", **{} if is_ambient else {"connection_string": text})
    assert all("sig=" in x.query for x in cloud.log)


def test_an_azure_account_may_have_a_host_of_its_own(secured):
    host = secured.url.removeprefix("https://")
    read("az://bucket", account_name="a", account_host=host, anon=True, verify=secured.certificate)


def test_for_a_web_server_the_options_may_be_the_headers(cloud):
    read(cloud.url, **{"User-Agent": "pandas", "Authorization": "Bearer t"}, headers={"A": "b"})
    assert [sent(cloud, x) for x in ("user-agent", "authorization", "a")] == [
        {"pandas"},
        {"Bearer t"},
        {"b"},
    ]


def test_fsspecs_options_for_a_web_server(cloud):
    limits = types.SimpleNamespace(total=60, connect=None, sock_read=9, sock_connect=None)
    client = {"auth": ("me", "pw"), "cookies": {"a": "b"}, "timeout": limits, "trust_env": True}
    read(cloud.url, client_kwargs=client, block_size=0, ssl=True)
    assert sent(cloud) == {"Basic " + base64.b64encode(b"me:pw").decode()}
    assert sent(cloud, "cookie") == {"a=b"}


@pytest.mark.parametrize("options", [{"heders": {}}, {"client_kwargs": {"cert": "mine.pem"}}])
def test_an_unknown_name_is_refused_for_every_server(cloud, options):
    for root, own in ((cloud.url, {}), ("s3://bucket", KEYS | {"endpoint": cloud.url})):
        with pytest.raises(ValueError, match=r"has no option '(heders|cert)'"):
            read(root, **own, **options)
    assert not cloud.log


@pytest.mark.parametrize(
    "way", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "profile", "off", "context"]
)
def test_the_ways_to_trust_a_bucket(secured, tmp_path, monkeypatch, way):
    options = KEYS | {"endpoint": secured.url, "region": "us-east-1"}
    with pytest.raises(ultar.UnavailableError, match="not trusted"):
        read("s3://bucket", **options)
    if way == "profile":
        (tmp_path / "config").write_text(f"[profile work]\nca_bundle = {secured.certificate}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        options["profile"] = "work"
    elif way in ("off", "context"):
        options["verify"] = way == "context" and ssl.create_default_context(
            cafile=secured.certificate
        )
    else:
        monkeypatch.setenv(way, str(secured.certificate))
    read("s3://bucket", **options)
    with pytest.raises(OSError, match="405"):
        locate_given("s3://bucket/a", Storage(storage_options=options)).write(b"")


def test_the_aws_tools_authority_is_not_trusted_for_other_servers(secured, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(secured.certificate))
    with pytest.raises(ultar.UnavailableError, match="not trusted"):
        read(secured.url)


def test_a_bundle_that_is_not_there_is_named(cloud, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", "/absent.pem")
    with pytest.raises(ValueError, match=r"absent\.pem.*CA bundle"):
        read("s3://bucket", endpoint=cloud.url, **KEYS)


def test_complete_options_need_no_profile_of_the_environment(cloud, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "gone")
    read("s3://bucket", endpoint=cloud.url, region="us-east-1", **KEYS)


@pytest.mark.parametrize(
    ("options", "host"),
    [
        ({"endpoint": "http://store.invalid"}, "store.invalid"),
        (
            {"endpoint": "store.invalid:81", "addressing_style": "virtual"},
            "bucket.store.invalid:81",
        ),
        ({"endpoint": "http://192.0.2.1", "addressing_style": "virtual"}, "192.0.2.1"),
        ({"addressing_style": "virtual"}, "bucket.s3.us-east-1.amazonaws.com"),
        ({"use_fips_endpoint": True}, "bucket.s3-fips.us-east-1.amazonaws.com"),
    ],
)
def test_the_host_of_a_bucket(cloud, options, host):
    """The server plays the proxy, so no request leaves this machine."""
    read("s3://bucket", **KEYS, **options, use_ssl=False, proxies={"http": cloud.url})
    assert sent(cloud, "host") == {host}


class _Tunnel(Handler):
    """A proxy for https, which wants a login, and leads only to the server's `target`."""

    def do_CONNECT(self):
        if "Proxy-Authorization" not in self.headers:
            return self.answer(407, {})
        self.server.count += 1
        self.send(200, {}, b"")
        self.close_connection = True
        with socket.create_connection(self.server.target) as far, contextlib.suppress(OSError):
            ends = {far: self.connection, self.connection: far}
            while data := (near := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                ends[near].sendall(data)


@pytest.mark.parametrize("way", ["HTTPS_PROXY", "proxies", "proxy", "no login"])
def test_https_goes_through_a_proxy(secured, monkeypatch, way):
    for name in ("no_proxy", "https_proxy"):
        monkeypatch.delenv(name)
    with Server(_Tunnel) as tunnel:
        tunnel.target, tunnel.count = secured.server_address, 0
        url, options = tunnel.url.replace("//", "//me:pw@"), {"verify": secured.certificate}
        if way == "no login":
            with pytest.raises(ultar.UnavailableError, match="proxy wants a login"):
                read(secured.url, proxy=tunnel.url, **options)
            return
        if way == "HTTPS_PROXY":
            monkeypatch.setenv(way, url)
        else:
            options[way] = url if way == "proxy" else {"https": url, "http": "http://127.0.0.1:9"}
        read(secured.url, **options)
        assert tunnel.count


def test_http_proxy_counts_in_capitals_and_no_proxy_beats_it(cloud, monkeypatch):
    monkeypatch.delenv("http_proxy")
    monkeypatch.setenv("HTTP_PROXY", cloud.url)
    monkeypatch.setenv("no_proxy", "")
    read("http://127.0.0.1:9")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    read(cloud.url)
