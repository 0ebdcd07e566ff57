"""Azure Blob Storage. azure-identity finds the user's login."""

import base64
import datetime
import hashlib
import hmac
import inspect
import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from msgspec import Struct, field

from ultar_dataloader.storage.option_names import of_connection_string
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.object_version import ObjectVersion
from ultar_dataloader.storage.remote.servers.bucket import (
    Bucket,
    Call,
    Upload,
    base64_of,
    key_of,
    xml_body,
)
from ultar_dataloader.storage.remote.servers.login import Credentials, Login, Provider, until_expiry
from ultar_dataloader.storage.urls import SAFE, UrlParts
from ultar_dataloader.util.extras import imported

_SCOPE = "https://storage.azure.com/.default"
_API_VERSION = "2023-11-03"
_SIGNATURE_MINUTES = 15

_SECRETS = {
    "token": ("session_token", "token", "bearer_token"),
    "access_key": ("account_key", "access_key", "master_key"),
    "sas_token": ("sas_key", "sas_token"),
}
"""The kinds of a fixed login, each with its names. The first that is given counts."""

_MANAGED_IDS = {"client_id": "client_id", "object_id": "object_id", "msi_resource_id": "mi_res_id"}
_IDENTITIES = (*_MANAGED_IDS, "client_secret", "federated_token_file", "use_azure_cli")

_EMULATOR = {
    "account_name": "devstoreaccount1",
    "account_key": (
        "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
    ),
}
"""Azurite's built-in account. Its key is a constant, and no secret."""


class _Properties(Struct):
    size: int = field(name="Content-Length")
    etag: str = field(name="Etag")
    kind: str | None = field(name="ResourceType", default=None)


class _Blob(Struct, rename="pascal"):
    name: str
    properties: _Properties


class _Blobs(Struct, rename="pascal"):
    blob: list[_Blob] = []


class _EnumerationResults(Struct, rename="pascal"):
    blobs: _Blobs | str | None = None
    next_marker: str | None = None


class Azure(Bucket):
    prefixes = ("azure_", "storage_")
    option_names = (
        *(name for names in _SECRETS.values() for name in names),
        *(*_IDENTITIES, "tenant_id", "authority_id", "authority_host", "skip_signature"),
        *("account_name", "endpoint", "use_emulator", "use_fabric_endpoint"),
        *("encryption_key", "disable_tagging", "credential"),
    )

    _loop: Any = None

    def configure(self, url: str) -> None:
        self._container, _, host = self.name.partition("@")
        self.given |= _of_credential(self.given.pop("credential", None))
        self.options |= self.given
        if text := self.options.get("connection_string"):
            # That of the environment may be for another account than the one that is named.
            usual, named = of_connection_string(text), host.partition(".")[0]
            if (named or self.options.get("account_name")) in (None, usual.get("account_name")):
                self.options = usual | self.options
        is_emulated = self.is_set("use_emulator")
        options = self.options = (_EMULATOR if is_emulated else {}) | self.options
        self._account = host.partition(".")[0] or options.get("account_name")
        if not self._account:
            raise ValueError("it needs an account_name")
        domain = (
            "fabric.microsoft.com" if self.is_set("use_fabric_endpoint") else "core.windows.net"
        )
        endpoint = options.get("endpoint", f"https://{self._account}.blob.{domain}")
        if is_emulated:
            emulator = os.environ.get("AZURITE_BLOB_STORAGE_URL", "http://127.0.0.1:10000")
            endpoint = f"{emulator.rstrip('/')}/{self._account}"
        self._address = f"{endpoint.rstrip('/')}/{self._container}"
        self._encryption = _encryption_headers(options.get("encryption_key"))

        secret = _secret_in(self.given)
        if (query := self.secrets.of(url).query) and secret.keys() <= {"sas_token"}:
            secret = {"sas_token": query}
        has_identity = any(map(self.given.get, (*_IDENTITIES, "identity")))
        if self.is_anonymous(has_explicit_login=bool(secret) or has_identity):
            return
        if provider := self.given.get("credential_provider"):
            self.login = Login.of_user(self.settings, provider)
        elif secret := secret or ({} if has_identity else _secret_in(options)):
            base64.b64decode(secret.get("access_key", ""))  # A wrong one is refused at once.
            self.login = Login.fixed(self.settings, **secret)
        else:
            self.login = self.new_login(self._find_login, "run `az login`")

    def signed(self, call: Call) -> Request:
        secret = self.login.current() if self.login else {}
        headers = {"x-ms-version": _API_VERSION, **call.headers}
        if call.key and call.method != "DELETE":
            headers |= self._encryption
        if call.method == "PUT" and not call.query:
            headers["x-ms-blob-type"] = "BlockBlob"
        if "token" in secret:
            headers["Authorization"] = f"Bearer {secret['token']}"
        address, signature = self._address + call.tail, secret.get("sas_token")
        if "access_key" in secret:
            signature = self._signature(call, secret["access_key"])
        if signature:
            text = signature if isinstance(signature, str) else urlencode(signature)
            address += ("&" if call.query else "?") + quote(text.removeprefix("?"), SAFE)
        return Request(address, headers)

    def list(self, folder: str, errand: Errand) -> dict[str, ObjectVersion]:
        """Some tools mark a folder by an empty blob of its name."""
        listed = super().list(folder, errand)
        parents = {name[: found.start()] for name in listed for found in re.finditer("/", name)}
        return {name: x for name, x in listed.items() if x.size or name not in parents}

    def list_page(
        self, folder: str, errand: Errand, token: str | None
    ) -> tuple[Iterable[tuple[str, ObjectVersion]], str | None]:
        query = {"restype": "container", "comp": "list"}
        query |= {k: v for k, v in (("prefix", UrlParts.of(folder).path), ("marker", token)) if v}
        page = self.document(folder, errand, Call("GET", query=query), _EnumerationResults)
        entries = (
            (x.name, ObjectVersion.of(x.properties.size, x.properties.etag))
            for x in (page.blobs.blob if isinstance(page.blobs, _Blobs) else ())
            if x.properties.kind != "directory"
        )
        return entries, page.next_marker

    def start_upload(self, url: str, errand: Errand, condition: Mapping[str, str]) -> Upload:
        """Azure itself removes the blocks of an upload that never ends."""
        # Writers of one name share its blocks, so each names its own.
        key, writer = key_of(url), os.urandom(12)

        def put_part(number: int, part: bytes) -> str:
            query = {"comp": "block", "blockid": base64_of(writer + number.to_bytes(4))}
            self.send(url, errand, Call("PUT", key, query, body=io.BytesIO(part)))
            return query["blockid"]

        def finish(blocks: Iterable[str]) -> str | None:
            body = xml_body({"BlockList": {"Latest": blocks}})
            call = Call("PUT", key, {"comp": "blocklist"}, condition, body)
            return self.send(url, errand, call).headers.get("etag")

        return Upload(put_part, finish)

    def _signature(self, call: Call, account_key: str) -> str:
        """A shared access signature. Unlike Shared Key, it lets the engine choose the range."""
        now = datetime.datetime.now(datetime.UTC)
        start, end = (
            f"{now + datetime.timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"
            for minutes in (-_SIGNATURE_MINUTES, _SIGNATURE_MINUTES)
        )
        right = {"PUT": "w", "DELETE": "d"}.get(call.method, "r" if call.key else "l")
        kind = "b" if call.key else "c"
        resource = f"/blob/{self._account}/{self._container}/{call.key}".removesuffix("/")
        # The empty lines are the fields of a service SAS that are not used.
        lines = [right, start, end, resource, "", "", "", _API_VERSION, kind, *[""] * 7]
        digest = hmac.digest(base64.b64decode(account_key), os.fsencode("\n".join(lines)), "sha256")
        fields = {"sv": _API_VERSION, "sp": right, "sr": kind, "st": start, "se": end}
        return urlencode(fields | {"sig": base64_of(digest)})

    def _find_login(self) -> Provider:
        import asyncio

        identity = self.given.get("identity") or self._identity()

        def fetch() -> Credentials:
            if inspect.iscoroutine(token := identity.get_token(_SCOPE)):
                # Those for adlfs are async, and their connections belong to one loop.
                self._loop = self._loop or asyncio.new_event_loop()
                token = self._loop.run_until_complete(token)
            end = datetime.datetime.fromtimestamp(token.expires_on, datetime.UTC)
            return {"token": token.token, "expires_at": end}

        # For a login by `az`, each call would start that program.
        return until_expiry(fetch)

    def _identity(self) -> Any:
        library, options = imported("azure.identity", extra="remote"), self.options
        network = {"connection_verify": self.curl.authorities(), "proxies": self.login_proxies()}
        if not any(map(self.given.get, _IDENTITIES)):
            return library.DefaultAzureCredential(**network)
        if self.is_set("use_azure_cli"):
            return library.AzureCliCredential()
        application = {
            "tenant_id": options.get("tenant_id") or options.get("authority_id"),
            "client_id": options.get("client_id"),
            "authority": options.get("authority_host"),
            **network,
        }
        if path := options.get("federated_token_file"):
            return library.WorkloadIdentityCredential(token_file_path=path, **application)
        if secret := options.get("client_secret"):
            return library.ClientSecretCredential(client_secret=secret, **application)
        ids = {theirs: self.given[x] for x, theirs in _MANAGED_IDS.items() if x in self.given}
        return library.ManagedIdentityCredential(identity_config=ids)


def _of_credential(credential: Any) -> dict[str, Any]:
    """The options that adlfs's `credential` stands for."""
    if credential is None or isinstance(credential, Mapping):
        return dict(credential or {})
    if hasattr(credential, "get_token"):
        return {"identity": credential}
    if named := getattr(credential, "named_key", None):
        return {"account_name": named.name, "account_key": named.key}
    text = getattr(credential, "signature", credential)
    return {"sas_token" if "sig=" in text else "account_key": text}


def _secret_in(options: dict[str, Any]) -> Credentials:
    found = ({kind: options[x]} for kind, names in _SECRETS.items() for x in names if x in options)
    return next(found, {})


def _encryption_headers(key: str | None) -> dict[str, str]:
    if not key:
        return {}
    return {
        "x-ms-encryption-algorithm": "AES256",
        "x-ms-encryption-key": key,
        "x-ms-encryption-key-sha256": base64_of(hashlib.sha256(base64.b64decode(key)).digest()),
    }
