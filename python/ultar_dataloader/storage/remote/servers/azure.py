"""Azure Blob Storage. azure-identity finds the user's login."""

import os
import time
from typing import Any
from urllib.parse import quote

from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.library import obstore
from ultar_dataloader.storage.remote.servers.bucket import Bucket
from ultar_dataloader.storage.remote.servers.login import Credentials, Login, Source
from ultar_dataloader.storage.settings import is_true
from ultar_dataloader.storage.urls import SAFE, Place
from ultar_dataloader.util.extras import imported

_SCOPE = "https://storage.azure.com/.default"
_RENEWAL_SECONDS = 300

_SECRETS = {
    "token": ("session_token", "token", "bearer_token"),
    "access_key": ("account_key", "access_key", "master_key"),
    "sas_token": ("sas_key", "sas_token"),
}
"""The kinds of a fixed login, each with its names. The first that is given counts."""

_OBSTORE_LOGINS = {
    "client_id",
    "client_secret",
    "credential_provider",
    "fabric_token_service_url",
    "federated_token_file",
    "msi_endpoint",
    "msi_resource_id",
    "object_id",
    "use_azure_cli",
}


class Azure(Bucket):
    def configure(self, url: str) -> None:
        config = self.config = {_plain(name): value for name, value in self.config.items()}
        self._container, _, account = self.name.partition("@")
        if account:
            config["account_name"] = account.partition(".")[0]
        ambient = {_plain(x): value for x, value in os.environ.items() if x.startswith("AZURE_")}
        self._options = ambient | config

        given = _secret_in(config)
        if (query := self.secrets.of(url).query) and given.keys() <= {"sas_token"}:
            given = {"sas_token": query}
        for name in sum(_SECRETS.values(), ()):
            config.pop(name, None)
        is_obstores = bool(_OBSTORE_LOGINS & config.keys())
        self.choose_anonymous("AZURE_", has_explicit_login=bool(given) or is_obstores)
        if self.is_anonymous or (is_obstores and not given):
            return
        if secret := given or _secret_in(ambient):
            self.login = Login.fixed(**secret)
        elif not (self._is_set("use_emulator") or "fabric_token_service_url" in ambient):
            self.login = Login(_find_login, remedy="run `az login`", has_worked=self.has_read)

    def new_store(self, **keywords: Any) -> Any:
        return obstore()._store.AzureStore(self._container, **keywords)

    def request_for(self, url: str) -> Request | None:
        if not self.can_sign:
            return None
        secret = self.login.current() if self.login else {}
        if "access_key" in secret:
            return Request(self.sign(url))
        if self._is_set("use_emulator") or self._is_set("use_fabric_endpoint"):
            return None
        usual = f"https://{self._options.get('account_name')}.blob.core.windows.net"
        endpoint = self._options.get("endpoint", usual).rstrip("/")
        address = f"{endpoint}/{self._container}/{quote(Place.of(url).path)}"
        if "sas_token" in secret:
            address += f"?{quote(secret['sas_token'].removeprefix('?'), SAFE)}"
        bearer = {"Authorization": f"Bearer {secret['token']}"} if "token" in secret else {}
        return Request(address, {"x-ms-version": "2023-11-03", **bearer})

    def _is_set(self, name: str) -> bool:
        return is_true(self._options.get(name))


def _plain(name: str) -> str:
    return name.lower().removeprefix("azure_").removeprefix("storage_")


def _secret_in(options: dict[str, Any]) -> Credentials:
    found = ({kind: options[x]} for kind, names in _SECRETS.items() for x in names if x in options)
    return next(found, {})


def _find_login() -> Source:
    found = imported("azure.identity", extra="remote").DefaultAzureCredential()
    token: Any = None

    def current() -> Credentials:
        nonlocal token
        # For a login by `az`, each call would start that program.
        if token is None or token.expires_on < time.time() + _RENEWAL_SECONDS:
            token = found.get_token(_SCOPE)
        return {"token": token.token}

    return current
