"""Servers that send each download on to another."""

import pytest
from remote_support import Proxy, Service, Status, is_payload
from tls_support import secure

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.remote import redirects
from ultar_dataloader.storage.storage import Storage

pytestmark = pytest.mark.usefixtures("cache")

ROWS = [*range(60)]


class Front(Service):
    """It leads to `target`, with its present `signature`."""

    def __init__(self, target):
        super().__init__(self._redirect)
        self.target, self.signature, self.asked = target, "first", []

    def _redirect(self, request):
        self.asked.append((request.path, request.headers))
        path = request.path.partition("?")[0]
        return Status(302, {"Location": f"{self.target}{path}?sig={self.signature}"})

    def shard_count(self):
        return sum(path.partition("?")[0].endswith(".tar") for path, _ in self.asked)


@pytest.fixture
def files(http, tmp_path):
    ultar.index(folder := write_numbered(tmp_path / "local", [60], padding=20_000))
    http.upload(folder, "bucket/")
    return http


@pytest.fixture
def front(files):
    with Front(files.proxy.url) as front:
        files.proxy.rule = lambda x: None if x.query == f"sig={front.signature}" else Status(403)
        yield front


def epoch(dataset):
    return sorted(numbers_of(dataset.stream(shuffle=True, budget_bytes=500_000)))


@pytest.mark.parametrize("kind", ["web", "bucket"])
def test_a_redirect_is_followed_once_and_again_when_its_target_expires(front, kind):
    url, options = f"{front.url}/bucket/0000.tar", {}
    if kind == "bucket":
        url, options = "gs://bucket/0000.tar", {"endpoint": front.url, "token": "mine"}
    dataset = ultar.Dataset(url, storage_options=options)
    assert epoch(dataset) == ROWS and front.shard_count() == 1
    front.signature = "second"
    assert epoch(dataset) == ROWS and front.shard_count() == 2


def test_a_redirect_is_kept_for_an_hour(front, monkeypatch):
    dataset = ultar.Dataset(f"{front.url}/bucket/0000.tar", max_requests_per_second=1e6)
    later = redirects.time.time() + 3601
    monkeypatch.setattr(redirects.time, "time", lambda: later)
    assert epoch(dataset) == ROWS and front.shard_count() == 2


def test_an_object_as_it_is_now_is_asked_for_at_its_own_url(files):
    for name in ("old", "new"):
        files.put(f"{name}/a", name.encode())
    with Front(f"{files.url}old") as front:
        file = locate_given(f"{front.url}/a", Storage())
        assert file.read() == b"old"
        front.target = f"{files.url}new"
        assert file.read() == b"new"


def test_no_header_that_could_be_a_login_goes_to_another_server(front, files):
    headers = {"X-Api-Key": "mine", "Cookie": "mine", "User-Agent": "me"}
    dataset = ultar.Dataset(f"{front.url}/bucket/0000.tar", storage_options={"headers": headers})
    assert epoch(dataset) == ROWS
    assert all(x["X-Api-Key"] == "mine" for _, x in front.asked)
    assert not any("mine" in x.headers.values() for x in files.proxy.log)
    assert {x.headers["user-agent"] for x in files.proxy.log} == {"me"}


def test_a_redirect_within_a_server_keeps_the_login(files):
    def rule(exchange):
        if "authorization" not in exchange.headers:
            return Status(401)
        moved = Status(301, {"Location": exchange.path.replace("/moved/", "../bucket/")})
        return moved if exchange.path.startswith("/moved/") else None

    files.proxy.rule = rule
    assert epoch(ultar.Dataset(files.url.replace("//", "//me:pw@") + "moved/0000.tar")) == ROWS


def test_a_circle_is_an_error(files):
    files.proxy.rule = lambda x: Status(302, {"Location": x.path})
    with pytest.raises(ultar.UnavailableError, match="in a circle"):
        ultar.Dataset(files.url + "bucket/0000.tar")


@pytest.mark.parametrize("start", ["at once", "while the engine reads by itself"])
def test_https_never_leads_to_http(files, tmp_path, start):
    certificate = secure(proxy := Proxy(f"http://{files.proxy.upstream}"), tmp_path)

    def downgrade(exchange):
        return Status(307, {"Location": files.proxy.url.upper() + exchange.path})

    with proxy, pytest.raises(ultar.UnavailableError, match="from https to http"):
        proxy.rule = downgrade if start == "at once" else None
        options = {"ca_bundle": certificate}
        dataset = ultar.Dataset(f"{proxy.url}/bucket/0000.tar", storage_options=options)
        dataset[0]
        proxy.rule = lambda x: downgrade(x) if is_payload(x) else None
        dataset[30]
    assert not files.proxy.log
