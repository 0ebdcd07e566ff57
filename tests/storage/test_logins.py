"""The ways in which people log in to each cloud. The services that give tokens are on loopback."""

import datetime
import json
import os
import re
import time

import pytest
from azure.core.credentials import AccessToken
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth.credentials import Credentials as GoogleCredentials
from remote_support import Service, Status, first_times, is_payload, json_status, s3_error
from tls_support import pem_of, secure

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from ultar_dataloader.storage.remote.servers import login

pytestmark = pytest.mark.usefixtures("cache")

NOWHERE = "http://127.0.0.1:9"
KEYS = {"access_key_id": "MINE", "secret_access_key": "secret"}


@pytest.fixture
def cloud(http, tmp_path):
    """A web server answers a bucket's GETs and HEADs, whatever the cloud."""
    http.upload(write_numbered(tmp_path / "local", [20], padding=100_000), "bucket/")
    return http.proxy


def read(scheme="s3", tail="", **options):
    dataset = ultar.Dataset(f"{scheme}://bucket/0000.tar{tail}", storage_options=options)
    assert numbers_of(dataset.stream()) == [*range(20)]
    return dataset


def sent(cloud, header="authorization"):
    return {x.headers.get(header) for x in cloud.log}


def keys_used(cloud):
    return {re.search(r"Credential=(\w+)/", x)[1] for x in sent(cloud)}


def set_variables(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setenv(name, str(value))


def later(seconds):
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).strftime(
        "%Y-%m-%dT%H:%M:%SZ"
    )


class Role:
    """Gives the credentials of an instance or a container, new ones each time."""

    def __init__(self):
        self.count, self.seconds, self.failure = 0, 3600, None

    def __call__(self, request):
        if self.failure:
            return self.failure()
        if request.path.endswith(("/api/token", "/security-credentials/")):
            return Status(200, body=b"role")
        self.count += 1
        keys = {"AccessKeyId": f"ROLE{self.count}", "SecretAccessKey": "s", "Token": "t"}
        return json_status({"Code": "Success", "Expiration": later(self.seconds), **keys})


@pytest.fixture(params=["instance", "container"])
def role(request, monkeypatch):
    with Service(role := Role()) as service:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        if request.param == "container":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{service.url}/task")
        yield role


def test_a_role_is_asked_once_while_its_credentials_last(cloud, role):
    read(endpoint=cloud.url)
    assert keys_used(cloud) == {"ROLE1"}


def test_credentials_near_their_end_are_renewed(cloud, role, monkeypatch):
    monkeypatch.setattr(login, "_KEPT_SECONDS", 0)
    role.seconds = 60
    read(endpoint=cloud.url)
    assert len(keys_used(cloud)) > 1


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_job_outlives_expired_credentials_and_a_renewal_that_fails(cloud, role, is_slow):
    dataset, failures = read(endpoint=cloud.url), []

    def fail():
        failures.append(True)
        if len(failures) == 2:
            role.failure = None
        time.sleep(1.2 * is_slow)
        return Status(500)

    role.failure = fail
    expired = s3_error(400, "ExpiredToken")
    cloud.rule = lambda x: expired if "ROLE1/" in x.headers["authorization"] else None
    assert numbers_of(dataset.stream(shuffle=True)) and len(failures) >= 2


def test_without_a_login_the_ways_to_give_one_are_named(cloud):
    for scheme, words in (("s3", "AWS CLI"), ("gs", "gcloud auth"), ("az", "az login")):
        options = {"endpoint": cloud.url} | ({"account_name": "a"} if scheme == "az" else {})
        with pytest.raises(ultar.UltarError, match=f"no credentials.*{words}.*skip_signature"):
            read(scheme, **options)
    assert not cloud.log


def test_options_beat_the_environment(cloud, monkeypatch):
    set_variables(monkeypatch, AWS_ENDPOINT_URL_S3=NOWHERE, AWS_ENDPOINT_URL=NOWHERE)
    set_variables(monkeypatch, AWS_ACCESS_KEY_ID="OTHER", AWS_SECRET_ACCESS_KEY="x")
    set_variables(monkeypatch, AWS_SESSION_TOKEN="other", AWS_SKIP_SIGNATURE="true")
    read(endpoint=cloud.url, max_retries=0, **KEYS)
    assert keys_used(cloud) == {"MINE"} and sent(cloud, "x-amz-security-token") == {None}


@pytest.mark.parametrize("section", ["default", "profile default"])
def test_a_profile_gives_keys_region_and_the_endpoint_of_its_services(
    cloud, tmp_path, monkeypatch, section
):
    (tmp_path / "config").write_text(
        f"[{section}]\naws_access_key_id=MINE\naws_secret_access_key=x\nregion=eu-north-1\n"
        f"services=near\n[services near]\ns3 =\n  endpoint_url = {cloud.url}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    read()
    assert all(re.search("Credential=MINE/.*/eu-north-1/", x) for x in sent(cloud))
    with pytest.raises(ValueError, match="no profile 'wrok'"):
        read(profile="wrok", endpoint=cloud.url)


def test_fsspecs_options_are_taken(cloud):
    host = cloud.url.removeprefix("http://")
    read(key="MINE", secret="x", token="t", endpoint_url=host, use_ssl=False, requester_pays=True)
    assert sent(cloud, "x-amz-request-payer") == {"requester"}
    assert sent(cloud, "x-amz-security-token") == {"t"}


def test_the_region_that_s3_names_is_taken(cloud):
    moved = s3_error(301, "PermanentRedirect", {"x-amz-bucket-region": "ap-south-2"})
    cloud.rule = lambda x: None if "/ap-south-2/" in x.headers.get("authorization", "") else moved
    read(endpoint=cloud.url, **KEYS)


def test_a_public_bucket_is_read_in_its_own_region(cloud):
    """The server plays a proxy, and so sees which host is meant."""
    moved = s3_error(301, "PermanentRedirect", {"x-amz-bucket-region": "ap-south-2"})
    cloud.rule = lambda x: None if x.headers["host"] == "s3.ap-south-2.amazonaws.com" else moved
    read(anon=True, use_ssl=False, proxy_url=cloud.url)
    assert sent(cloud) == {None}


def test_the_signature_of_an_azure_url_beats_an_account_key_in_the_environment(cloud, monkeypatch):
    set_variables(monkeypatch, AZURE_STORAGE_ACCOUNT_KEY="a2V5", AZURE_STORAGE_ACCOUNT_NAME="a")
    read("az", "?sv=1&sr=c&sig=a%2Bb", endpoint=cloud.url)
    assert sent(cloud) == {None} and all("sig=a%2Bb" in x.query for x in cloud.log)


def test_azures_token_is_a_bearer_token(cloud):
    read("az", endpoint=cloud.url, account_name="a", token="mine")
    assert sent(cloud) == {"Bearer mine"}


@pytest.mark.parametrize("options", [{}, {"use_azure_cli": True}])
def test_az_login_serves(cloud, tmp_path, monkeypatch, options):
    answer = json.dumps({"accessToken": "of-az", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "az").chmod(0o755)
    set_variables(monkeypatch, PATH=f"{tmp_path}:{os.environ['PATH']}")
    set_variables(monkeypatch, AZURE_TOKEN_CREDENTIALS="AzureCliCredential")
    read("az", endpoint=cloud.url, account_name="a", **options)
    assert sent(cloud) == {"Bearer of-az"}


def google_tokens(request):
    if request.path.endswith(":generateAccessToken"):
        return json_status({"accessToken": "impersonated", "expireTime": later(3600)})
    return json_status({"access_token": request.path[1:], "expires_in": 3600})


def google_account(kind, url, folder):
    impersonation = f"{url}/v1/projects/-/serviceAccounts/a@b.invalid:generateAccessToken"
    if kind == "external":
        (folder / "subject").write_text("subject")
        return {
            "type": "external_account",
            "audience": "audience",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{url}/external",
            "credential_source": {"file": str(folder / "subject")},
        }
    if kind == "impersonated":
        # Earlier releases ignore the host in that URL, and would ask Google.
        pytest.importorskip("google.auth", minversion="2.63.4")
        return {
            "type": "impersonated_service_account",
            "service_account_impersonation_url": impersonation,
            "source_credentials": google_account("service", url, folder),
        }
    return {
        "type": "service_account",
        "client_email": "a@b.invalid",
        "private_key": pem_of(rsa.generate_private_key(65537, 2048)).decode(),
        "token_uri": f"{url}/service",
    }


@pytest.mark.filterwarnings("ignore:The load_credentials_from_dict")
@pytest.mark.parametrize("kind", ["service", "external", "impersonated"])
@pytest.mark.parametrize("is_ambient", [True, False])
def test_googles_accounts_serve(cloud, tmp_path, monkeypatch, kind, is_ambient):
    path = tmp_path / "account.json"
    set_variables(
        monkeypatch, REQUESTS_CA_BUNDLE=secure(service := Service(google_tokens), tmp_path)
    )
    with service:
        path.write_text(json.dumps(google_account(kind, service.url, tmp_path)))
        if is_ambient:
            set_variables(monkeypatch, GOOGLE_APPLICATION_CREDENTIALS=path)
        cloud.rule = first_times(1, Status(500), is_payload)
        read("gs", endpoint=cloud.url, **{} if is_ambient else {"token": str(path)})
    assert sent(cloud) == {f"Bearer {kind}"}


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_credential_provider_is_asked_once_while_its_answer_lasts(cloud, monkeypatch, scheme):
    monkeypatch.setattr(login, "_KEPT_SECONDS", 0)
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    answers = iter([KEYS | {"token": "mine", "expires_at": end}, {}])
    account = {"account_name": "a"} if scheme == "az" else {}
    read(scheme, endpoint=cloud.url, credential_provider=lambda: next(answers), **account)
    assert all(re.search("Bearer mine|Credential=MINE/", x) for x in sent(cloud))
    assert list(answers) == [{}]


def test_a_containers_login_can_be_named_in_the_options(cloud):
    with Service(Role()) as service:
        read(endpoint=cloud.url, container_credentials_full_uri=f"{service.url}/task")
    assert keys_used(cloud) == {"ROLE1"}


def xml_keys(name):
    return (
        f"<Credentials><AccessKeyId>{name}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
        f"<SessionToken>t</SessionToken><Expiration>{later(3600)}</Expiration></Credentials>"
    )


def test_a_web_identity_can_be_named_in_the_options(cloud, tmp_path):
    (tmp_path / "token").write_text("subject")
    tag = "AssumeRoleWithWebIdentity"
    body = f"<{tag}Response><{tag}Result>{xml_keys('WEB')}</{tag}Result></{tag}Response>"
    with Service(lambda _: Status(200, body=body.encode())) as sts:
        read(
            endpoint=cloud.url,
            sts_endpoint=sts.url,
            web_identity_token_file=str(tmp_path / "token"),
            role_arn="arn:aws:iam::123456789012:role/reader",
        )
    assert keys_used(cloud) == {"WEB"}


def test_a_directory_bucket_is_read_with_the_keys_of_a_session(cloud):
    body = f"<CreateSessionResult>{xml_keys('SESSION')}</CreateSessionResult>".encode()
    cloud.rule = lambda x: Status(200, body=body) if x.query == "session=" else None
    read(endpoint=cloud.url, s3_express=True, **KEYS)
    assert all("/s3express/" in x for x in sent(cloud))
    reads = [x.headers for x in cloud.log if not x.query]
    assert all("=SESSION/" in x["authorization"] and x["x-amz-s3session-token"] for x in reads)


class Tokens:
    """Each is new, and claims to last an hour. The cloud takes those after `expired_count`."""

    def __init__(self, cloud, refusal):
        self.count = self.expired_count = 0
        cloud.rule = lambda x: None if self._is_good(x.headers["authorization"]) else refusal

    def _is_good(self, header):
        return int(header.rpartition(" ")[2]) > self.expired_count

    def new(self):
        time.sleep(0.05)  # Other threads meanwhile send the old one.
        self.count += 1
        return str(self.count)

    def get_token(self, *_):
        return AccessToken(self.new(), int(time.time()) + 3600)


class AsyncTokens:
    def __init__(self, tokens):
        self._tokens = tokens

    async def get_token(self, *_):
        return self._tokens.get_token()


class GoogleTokens(GoogleCredentials):
    def __init__(self, tokens):
        super().__init__()
        self._tokens = tokens

    def refresh(self, request):
        self.token, self.expiry = self._tokens.new(), datetime.datetime(2200, 1, 1)


@pytest.mark.parametrize("is_due", [False, True], ids=["unforeseen", "due"])
@pytest.mark.parametrize(
    ("scheme", "refusal", "options_of"),
    [
        ("gs", Status(401), lambda x: {"token": GoogleTokens(x)}),
        ("gs", Status(401), lambda x: {"credential_provider": lambda: {"token": x.new()}}),
        ("az", Status(401), lambda x: {"account_name": "a", "credential": x}),
        (
            "az",
            s3_error(403, "AuthenticationFailed"),
            lambda x: {"account_name": "a", "credential": AsyncTokens(x)},
        ),
    ],
    ids=["google", "provider", "azure", "async azure"],
)
def test_a_token_that_has_expired_during_a_pause_is_renewed(
    cloud, monkeypatch, scheme, refusal, options_of, is_due
):
    tokens = Tokens(cloud, refusal)
    if is_due:
        monkeypatch.setattr(login, "_KEPT_SECONDS", 0)
    dataset = read(scheme, endpoint=cloud.url, max_retries=0, **options_of(tokens))
    tokens.expired_count = tokens.count
    assert sorted(numbers_of(dataset.stream(shuffle=True))) == [*range(20)]
    assert tokens.count == 2


def test_a_new_token_that_is_refused_too_is_an_error_at_once(cloud):
    (tokens := Tokens(cloud, Status(401))).expired_count = 1000
    with pytest.raises(ultar.UnavailableError, match=r"^gs://\S+ access is denied"):
        read("gs", endpoint=cloud.url, token=GoogleTokens(tokens))
