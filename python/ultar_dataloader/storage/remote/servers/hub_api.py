"""The questions that go to the Hub itself, and what its refusals mean.

huggingface_hub finds the user's token and endpoint.
"""

import errno
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from ultar_dataloader.storage.hub_urls import COMMIT, HubUrl
from ultar_dataloader.storage.option_names import is_true
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Client, Errand
from ultar_dataloader.storage.remote.curl import REDIRECT_COUNT_MAX, Curl, Reply, Request
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.util.extras import imported

_REQUESTS_AT_ONCE = 8

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"

_NO_HUB = RequestFault(errno.EIO, "the answer is not that of the Hub; check HF_ENDPOINT")
_OFFLINE = RequestFault(errno.EPERM, "the Hub is not asked while HF_HUB_OFFLINE is set; unset it")

_Result = TypeVar("_Result")


class _Info(msgspec.Struct):
    sha: str


class _Entry(msgspec.Struct):
    type: str
    path: str
    oid: str = ""
    size: int = 0


class HubApi:
    def __init__(self, settings: Settings, client: Client, curl: Curl) -> None:
        self._constants = imported("huggingface_hub.constants", extra="hub")
        self._client, self._curl = client, curl
        self._turns = threading.Semaphore(_REQUESTS_AT_ONCE)
        config = settings.config
        # Beside a key, `token` belongs to a bucket.
        given = None if "access_key_id" in config else config.get("session_token")
        if is_true(config.get("skip_signature")):
            given = False
        headers = imported("huggingface_hub.utils", extra="hub").build_hf_headers(token=given)
        self.token: str = headers.get("authorization", "").removeprefix("Bearer ")
        endpoint = config["endpoint"] if settings.is_for_hub else self._constants.ENDPOINT
        self.endpoint: str = endpoint.rstrip("/")

    def request(self, address: str) -> Request:
        """With the token, if the address is the Hub's own."""
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return Request(self.endpoint, bearer).redirected(address)

    def commit_of(self, hub_url: HubUrl, errand: Errand) -> str:
        revision = hub_url.revision and f"/revision/{quote(hub_url.revision, safe='')}"
        address = f"{self.endpoint}/api/datasets/{hub_url.repository}{revision}?expand=sha"
        commit = self._document(hub_url.url, errand, address, _Info)[0].sha
        if not re.fullmatch(COMMIT, commit):
            raise faults.error_of(_NO_HUB, hub_url.url)
        return commit

    def files(self, hub_url: HubUrl, errand: Errand, *, is_deep: bool) -> list[Any]:
        """Each one's relative name, size and id."""
        folder = hub_url.path and f"/{quote(hub_url.path, safe='')}"
        tree = f"{self.endpoint}/api/datasets/{hub_url.repository}/tree/{hub_url.revision}{folder}"
        pages = [f"{tree}?recursive={str(is_deep).lower()}&expand=false"]
        start, found = len(hub_url.path) + bool(hub_url.path), []
        for page in pages:
            try:
                entries, reply = self._document(hub_url.url, errand, page, list[_Entry])
            except FileNotFoundError:
                if len(pages) > 1:
                    raise faults.error_of(_NO_HUB, hub_url.url) from None
                return []
            found += [(x.path[start:], x.size, x.oid) for x in entries if x.type == "file"]
            if later := re.search(r'<([^>]*)> *; *rel="?next', reply.headers.get("link", "")):
                if later[1] in pages:
                    raise faults.error_of(_NO_HUB, hub_url.url)
                pages.append(later[1])
        return found

    def resolve(self, url: str, errand: Errand) -> str:
        """Where a file's bytes are."""
        hub_url = HubUrl.of(url)
        assert hub_url, "it has been looked up"
        file = f"{hub_url.repository}/resolve/{hub_url.revision}/{quote(hub_url.path)}"

        def attempt() -> str:
            request = self.request(f"{self.endpoint}/datasets/{file}")
            for _ in range(REDIRECT_COUNT_MAX):
                reply = self._curl.send("HEAD", request, None)
                if not reply.location:
                    self.check(reply)
                    return request.address
                # A dataset that was renamed, and a small file, lead to other places on the Hub.
                if (request := request.redirected(reply.location)).is_foreign:
                    return request.address
            raise AttemptError(faults.CIRCLE)

        return self.ask(url, errand, attempt)

    def ask(self, url: str, errand: Errand, attempt: Callable[[], _Result]) -> _Result:
        if self._constants.HF_HUB_OFFLINE:
            raise faults.error_of(_OFFLINE, url)
        with self._turns:
            return self._client.request(url, errand, attempt, side_host=self.endpoint)

    def check(self, reply: Reply) -> Reply:
        if reply.status == 200:
            return reply
        if problem := self._problem_of(reply):
            raise AttemptError(RequestFault(errno.EPERM, problem, reply.status))
        raise reply.refusal()

    def _document(
        self, url: str, errand: Errand, address: str, kind: type[_Result]
    ) -> tuple[_Result, Reply]:
        def attempt() -> tuple[_Result, Reply]:
            reply = self.check(self._curl.get(self.request(address)))
            try:
                return msgspec.json.decode(reply.body, type=kind), reply
            except msgspec.DecodeError:
                raise AttemptError(_NO_HUB) from None

        return self.ask(url, errand, attempt)

    def _problem_of(self, reply: Reply) -> str:
        code = reply.headers.get("x-error-code")
        if code == "GatedRepo" and self.token:
            return (
                "the dataset is gated, and your token has no access to it; ask for access on "
                "its page, and allow the token to read gated repositories"
            )
        if code == "GatedRepo":
            return f"the dataset is gated, and no token was found; {_LOG_IN}"
        if code == "RevisionNotFound":
            return "the dataset has no such branch, tag or commit; check what follows the @"
        if code == "RepoNotFound" and self.token:
            return "there is no such dataset that your token may see; check its name"
        if reply.status == 401 and self.token:
            return f"the Hub refuses your token; {_LOG_IN}"
        if code == "RepoNotFound" or reply.status == 401:
            return (
                "no token was found, and there is no such public dataset; check its name, and "
                f"for a private one {_LOG_IN}"
            )
        return ""
