"""The questions that go to the Hub itself, through huggingface_hub, and what its refusals mean."""

import errno
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ultar_dataloader.storage.hub_urls import COMMIT, HubUrl
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Client, Errand
from ultar_dataloader.storage.remote.curl import refusal
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.settings import Settings, is_true
from ultar_dataloader.util.extras import imported

_REQUESTS_AT_ONCE = 8

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"

_Result = TypeVar("_Result")


class HubApi:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._hub = hub = imported("huggingface_hub", extra="hub")
        self._errors = imported("huggingface_hub.errors", extra="hub")
        self._client = client
        self._settings = settings
        self._turns = threading.Semaphore(_REQUESTS_AT_ONCE)
        config = settings.config
        # Beside a key, `token` belongs to a bucket.
        given = None if "access_key_id" in config else config.get("session_token")
        if is_true(config.get("skip_signature")):
            given = False
        headers = imported("huggingface_hub.utils", extra="hub").build_hf_headers(token=given)
        bearer = headers.get("authorization", "")
        self.token: str = bearer.removeprefix("Bearer ")
        self._api = hub.HfApi(token=self.token or False)
        self.endpoint: str = self._api.endpoint

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def commit_of(self, hub_url: HubUrl, errand: Errand) -> str:
        def attempt() -> str:
            seconds = self._settings.seconds("read_timeout")
            commit = self._api.dataset_info(
                hub_url.repository,
                revision=hub_url.revision or None,
                expand=["sha"],
                timeout=seconds,
            ).sha
            if not re.fullmatch(COMMIT, str(commit)):
                raise AttemptError(
                    RequestFault(errno.EIO, "the Hub names no commit; check HF_ENDPOINT")
                )
            return str(commit)

        return self.ask(hub_url.url, errand, attempt)

    def files(self, hub_url: HubUrl, errand: Errand, *, is_deep: bool) -> list[Any]:
        """Each one's relative name, size and id."""

        def attempt() -> list[Any]:
            entries = self._api.list_repo_tree(
                hub_url.repository,
                hub_url.path or None,
                recursive=is_deep,
                revision=hub_url.revision,
                repo_type="dataset",
            )
            start = len(hub_url.path) + bool(hub_url.path)
            return [(x.path[start:], x.size, x.blob_id) for x in entries if hasattr(x, "size")]

        try:
            return self.ask(hub_url.url, errand, attempt)
        except FileNotFoundError:
            return []

    def resolve(self, url: str, errand: Errand) -> str:
        """Where a file's bytes are."""
        hub_url = HubUrl.of(url)
        assert hub_url, "it has been looked up"
        address = self._hub.hf_hub_url(
            hub_url.repository, hub_url.path, repo_type="dataset", revision=hub_url.revision
        )

        def attempt() -> str:
            # With its own Accept, it would get a description for its own downloader.
            found = self._hub.get_hf_file_metadata(
                address,
                token=self.token or False,
                headers={"Accept": "*/*"},
                timeout=self._settings.seconds("read_timeout"),
            )
            return str(found.location)

        return self.ask(url, errand, attempt)

    def ask(self, url: str, errand: Errand, attempt: Callable[[], _Result]) -> _Result:
        def translating() -> _Result:
            try:
                return attempt()
            except self._errors.HfHubHTTPError as error:
                raise refusal(self._fault_of(error), error.response.headers) from None
            except self._errors.OfflineModeIsEnabled:
                problem = "the Hub is not asked while HF_HUB_OFFLINE is set; unset it"
                raise AttemptError(RequestFault(errno.EPERM, problem)) from None
            except Exception as error:
                # Its releases differ in their HTTP library, but not in these names.
                kinds = {kind.__name__ for kind in type(error).__mro__}
                if "TransportError" not in kinds:
                    raise
                fault = faults.SILENCE if "TimeoutException" in kinds else faults.LOST
                raise AttemptError(fault) from None

        with self._turns:
            return self._client.request(url, errand, translating, side_host=self.endpoint)

    def _fault_of(self, error: Any) -> RequestFault:
        errors, status = self._errors, error.response.status_code
        if isinstance(error, errors.GatedRepoError):
            problem = f"the dataset is gated, and no token was found; {_LOG_IN}"
            if self.token:
                problem = (
                    "the dataset is gated, and your token has no access to it; ask for access on "
                    "its page, and allow the token to read gated repositories"
                )
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = "the dataset has no such branch, tag or commit; check what follows the @"
        elif isinstance(error, errors.RepositoryNotFoundError):
            problem = (
                "no token was found, and there is no such public dataset; check its name, and "
                f"for a private one {_LOG_IN}"
            )
            if self.token:
                problem = "there is no such dataset that your token may see; check its name"
        elif status == 401:
            problem = f"the Hub refuses your token; {_LOG_IN}"
        else:
            return faults.of_status(status)
        return RequestFault(errno.EPERM, problem, status)
