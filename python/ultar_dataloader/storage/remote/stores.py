"""Makes obstore's store for a URL, from the user's options and the URL's own secrets."""

import base64
import functools
import re
from typing import Any
from urllib.parse import quote, unquote

from ultar_dataloader.storage.remote.aws_profiles import profile_options
from ultar_dataloader.storage.remote.library import obstore
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.storage.urls import FAMILIES, WEB, Place, Secret, Secrets

_CLIENT_DEFAULTS = {"connect_timeout": "10s", "read_timeout": "30s", "timeout": "1h"}
"""It is silence that ends a request. A large one that shares a slow link may take long."""

_NO_RETRIES = {"max_retries": 0}
"""Its own would pass by the limit on requests, and could not be cancelled."""


class Stores:
    def __init__(self, settings: Settings, secrets: Secrets) -> None:
        self._settings = settings
        self.secrets = secrets
        # Each signed URL needs one of its own.
        self._store = functools.lru_cache(256)(self._make)

    def locate(self, url: str) -> tuple[Any, str]:
        """Return the store, and the object's path in it. Wrong options raise `ValueError`."""
        scheme, host, path = Place.of(url)
        root = f"{scheme}://{host}/"
        if scheme in WEB and (end := path.rfind("%2F")) >= 0:
            # obstore would encode the percent sign of a path, but not of the store's own.
            end = (path + "/").index("/", end)
            root, path = root + _quoted(path[:end]), path[end + 1 :]
        return self._store(root, self.secrets.of(url)), path

    def web_request(self, url: str) -> tuple[str, dict[str, str]]:
        """The URL and the headers with which any HTTP client can get the object."""
        import datetime

        scheme, host, path = Place.of(url)
        if scheme not in WEB:
            store, path = self.locate(url)
            return obstore().sign(store, "GET", path, datetime.timedelta(minutes=5)), {}
        secret = self.secrets.of(url)
        return _with_query(f"{scheme}://{host}/{_quoted(path)}", secret), self._headers(secret)

    def _make(self, root: str, secret: Secret) -> Any:
        scheme, host, _ = Place.of(root)
        family, kinds = FAMILIES[scheme], obstore()._store
        client = _CLIENT_DEFAULTS | {"allow_http": True} | self._settings.client_options
        client = {name: _duration(name, value) for name, value in client.items()}
        options: dict[str, Any] = {"client_options": client, "retry_config": _NO_RETRIES}
        config = dict(self._settings.config)
        try:
            if family == "http":
                client["default_headers"] = self._headers(secret)
                return kinds.HTTPStore.from_url(_with_query(root, secret), **options)
            if family == "s3":
                return kinds.S3Store(host, **options, **profile_options(config) | config)
            if family == "gs":
                return kinds.GCSStore(host, **options, **config)
            container, _, account = host.partition("@")
            config |= {"account_name": account.partition(".")[0]} if account else {}
            config |= {"sas_key": secret.query} if secret.query else {}
            return kinds.AzureStore(container, **options, **config)
        except (obstore().exceptions.BaseError, TypeError, ValueError) as error:
            cause = self.scrubbed(str(error))
        raise ValueError(f"{root!r}: its client cannot be set up: {cause}; check storage_options=")

    def scrubbed(self, text: str) -> str:
        """The first line of obstore's words, without URLs or the values of options."""
        line = re.sub(r"\w+://\S+", "the URL", text.partition("\n")[0])
        for value in self._settings.config.values():
            if isinstance(value, str) and len(value) > 3:
                line = line.replace(value, "...")
        return "".join(c if c.isprintable() else "?" for c in line[:300])

    def _headers(self, secret: Secret) -> dict[str, str]:
        headers = dict(self._settings.client_options.get("default_headers", {}))
        if secret.login:
            login = unquote(secret.login) + ("" if ":" in secret.login else ":")
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        return headers


def _quoted(path: str) -> str:
    return "%2F".join(map(quote, path.split("%2F")))


def _with_query(url: str, secret: Secret) -> str:
    return f"{url}?{secret.query}" if secret.query else url


def _duration(name: str, value: Any) -> Any:
    is_seconds = name.endswith("timeout") and isinstance(value, int | float)
    return f"{round(1000 * value)}ms" if is_seconds else value
