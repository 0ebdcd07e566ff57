"""Google Cloud Storage. google-auth finds the user's login."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar

from ultar_dataloader.storage.option_names import is_true
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.servers.bucket import Call
from ultar_dataloader.storage.remote.servers.login import Credentials, Login, Provider
from ultar_dataloader.storage.remote.servers.xml_bucket import XmlBucket
from ultar_dataloader.storage.settings import GOOGLE_LOGINS
from ultar_dataloader.util.extras import imported

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

_FILES = ("service_account", "service_account_path", "application_credentials")
_LOGINS = ("bearer_token", "service_account_key", *_FILES)


class Gcs(XmlBucket):
    prefixes = ("google_",)
    option_names = (
        *(*_LOGINS, "session_token", "skip_signature", "endpoint", "base_url"),
        *("project", "requester_pays"),
    )
    if_absent: ClassVar = {"x-goog-if-generation-match": "0"}
    has_conditional_parts = False
    _has_searched = False

    def configure(self, url: str) -> None:
        given = {name: self.given[name] for name in _LOGINS if name in self.given}
        # gcsfs's `token` is a way to log in, a file, an account or google-auth's credentials.
        token, provider = self.given.get("session_token"), self.given.get("credential_provider")
        self._credentials = token if hasattr(token, "refresh") else None
        if self._credentials:
            given["credentials"] = token
        elif isinstance(token, dict):
            given["service_account_key"] = json.dumps(token)
        elif token not in (None, *GOOGLE_LOGINS):
            given["service_account" if os.path.isfile(token) else "bearer_token"] = token
        is_anonymous = token == "anon" or self.is_anonymous(has_explicit_login=bool(given))
        if not given:
            # google-auth reads GOOGLE_APPLICATION_CREDENTIALS itself.
            given = {name: self.options[name] for name in _LOGINS[:-1] if name in self.options}
            if path := os.environ.get("SERVICE_ACCOUNT"):
                given.setdefault("service_account", path)
        self._account = account = _account_of(given)

        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        base = self.given.get("endpoint") or self.options.get("base_url")
        base = base or account.get("gcs_base_url") or emulator or "storage.googleapis.com"
        self._address = f"{(base if '://' in base else f'https://{base}').rstrip('/')}/{self.name}"
        self._billing = self._billing_header()
        if is_anonymous or account.get("disable_oauth") or (emulator and not (given or provider)):
            return
        if provider:
            self.login = Login.of_user(self.settings, provider)
        elif "bearer_token" in given:
            self.login = Login.fixed(self.settings, token=given["bearer_token"])
        else:
            remedy = "run `gcloud auth application-default login`"
            self.login = self.new_login(self._find_login, remedy)

    def signed(self, call: Call) -> Request:
        bearer = {"Authorization": f"Bearer {self.login.current()['token']}"} if self.login else {}
        return Request(self._address + call.tail, {**call.headers, **self._billing, **bearer})

    def _billing_header(self) -> dict[str, str]:
        """`requester_pays` is a switch, or the project to charge."""
        payer = self.given.get("requester_pays", False)
        if str(payer).lower() == "false":
            return {}
        if is_true(payer):
            payer = self.given.get("project") or self.options.get("cloud_project")
            payer = payer or self._account.get("project_id")
        if not payer:
            raise ValueError("requester_pays needs a project")
        return {"x-goog-user-project": payer}

    def _find_login(self) -> Provider:
        auth = imported("google.auth", extra="remote")
        scoped = imported("google.auth.credentials", extra="remote").with_scopes_if_required
        requests = imported("google.auth.transport.requests", extra="remote")
        transport = requests.Request()
        transport.session.verify = self.curl.authorities()
        transport.session.proxies = self.login_proxies()
        if found := self._credentials:
            found = scoped(found, _SCOPES)
        elif self._account:
            account = {"type": "service_account"} | self._account
            found, _ = auth.load_credentials_from_dict(account, _SCOPES, request=transport)
        else:
            found, _ = auth.default(_SCOPES, transport)

        # The server may have refused the token that these have, whatever they think of it.
        is_refused, self._has_searched = self._has_searched, True
        if is_refused and getattr(found, "expiry", None):
            found.refresh(transport)

        def current() -> Credentials:
            if not found.valid:
                found.refresh(transport)
            return {"token": found.token}

        return current


def _account_of(given: dict[str, Any]) -> dict[str, Any]:
    """Empty if none is given."""
    path = next((given[name] for name in _FILES if name in given), None)
    text = given.get("service_account_key", "{}")
    try:
        return dict(json.loads(Path(path).read_bytes() if path else text))
    except OSError as error:
        raise ValueError(f"the account's file cannot be read: {error.strerror}") from None
    except (TypeError, ValueError):
        raise ValueError("the account is not a JSON object") from None
