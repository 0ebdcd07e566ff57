"""Google Cloud Storage. google-auth finds the user's login."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.library import obstore
from ultar_dataloader.storage.remote.servers.login import Credentials, Login, Source
from ultar_dataloader.storage.remote.servers.server import Fetched
from ultar_dataloader.storage.remote.servers.xml_bucket import XmlBucket
from ultar_dataloader.storage.remote.versions import Span, Version
from ultar_dataloader.util.extras import imported

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

_FILES = ("service_account", "service_account_path", "application_credentials")
_ACCOUNTS = ("service_account_key", *_FILES)

_NO_ACCOUNT = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
"""Without an account, obstore reads the user's, and refuses the kinds that it does not know."""


class Gcs(XmlBucket):
    def configure(self, url: str) -> None:
        config = self.config = {k.removeprefix("google_"): v for k, v in self.config.items()}
        # gcsfs's `token` is a way to log in, a file or an account.
        token = config.pop("session_token", None)
        if token == "anon":
            config["skip_signature"] = True
        elif isinstance(token, dict):
            config["service_account_key"] = json.dumps(token)
        elif token and os.path.isfile(token):
            config["service_account"] = token
        elif token not in (None, "google_default", "cloud", "cache"):
            config["bearer_token"] = token
        given = {name: config.pop(name) for name in (*_ACCOUNTS, "bearer_token") if name in config}
        is_obstores = "credential_provider" in config
        self.choose_anonymous("GOOGLE_", has_explicit_login=bool(given) or is_obstores)
        if not given:
            # google-auth reads GOOGLE_APPLICATION_CREDENTIALS itself.
            names = ("bearer_token", *_ACCOUNTS[:-1])
            given = {name: value for name in names if (value := self.setting(name, "GOOGLE_"))}
            if path := os.environ.get("SERVICE_ACCOUNT"):
                given.setdefault("service_account", path)
        self._account = account = _account_of(given)

        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        base = config.pop("endpoint", None) or self.setting("base_url", "GOOGLE_")
        base = base or account.get("gcs_base_url") or emulator or "storage.googleapis.com"
        config["base_url"] = (base if "://" in base else f"https://{base}").rstrip("/")
        if account.get("disable_oauth") or (emulator and not given and not is_obstores):
            self.is_anonymous = config["skip_signature"] = True
        if self.is_anonymous or is_obstores:
            return
        if "bearer_token" in given:
            self.login = Login.fixed(token=given["bearer_token"])
        else:
            remedy = "run `gcloud auth application-default login`"
            self.login = Login(self._find_login, remedy=remedy, has_worked=self.has_read)

    def look_up(self, url: str, errand: Errand) -> Version:
        return self.fetch(url, (0, 1), errand, pinned=None)[1]

    def fetch(self, url: str, span: Span, errand: Errand, *, pinned: Version | None) -> Fetched:
        """obstore insists on headers that emulators leave out."""
        if not self.can_sign:
            return super().fetch(url, span, errand, pinned=pinned)
        return self.request(
            url,
            errand,
            lambda _, path: self.get_range(
                self.signed(f"/{quote(path)}"), span, errand, pinned=pinned
            ),
        )

    def new_store(self, **keywords: Any) -> Any:
        has_path = any(self.setting(name, "GOOGLE_") for name in _FILES[:2])
        if not (has_path or os.environ.get("SERVICE_ACCOUNT")):
            keywords["service_account_key"] = json.dumps(_NO_ACCOUNT)
        return obstore()._store.GCSStore(self.name, **keywords)

    def signed(self, tail: str) -> Request:
        headers = {"Authorization": f"Bearer {self.login.current()['token']}"} if self.login else {}
        return Request(f"{self.config['base_url']}/{self.name}{tail}", headers)

    def _find_login(self) -> Source:
        auth = imported("google.auth", extra="remote")
        transport = imported("google.auth.transport.requests", extra="remote").Request()
        if self._account:
            account = {"type": "service_account"} | self._account
            found, _ = auth.load_credentials_from_dict(account, _SCOPES, request=transport)
        else:
            found, _ = auth.default(_SCOPES, transport)

        def current() -> Credentials:
            if not found.valid:
                found.refresh(transport)
            return {"token": found.token}

        return current


def _account_of(given: dict[str, Any]) -> dict[str, Any]:
    """Empty if none is given."""
    path = next((given[name] for name in _FILES if name in given), None)
    try:
        return dict(json.loads(Path(path).read_bytes() if path else given.get(_ACCOUNTS[0], "{}")))
    except OSError as error:
        raise ValueError(f"the account's file cannot be read: {error.strerror}") from None
    except (TypeError, ValueError):
        raise ValueError("the account is not a JSON object") from None
