"""Makes obstore's store for a URL, with credentials from wherever users keep them."""

import base64
import configparser
import functools
import os
import re
from typing import Any
from urllib.parse import quote, unquote

from ultar_dataloader.remote.library import obstore
from ultar_dataloader.remote.settings import Settings
from ultar_dataloader.remote.urls import FAMILIES, WEB, Place, Secret, Secrets

_CLIENT_DEFAULTS = {"connect_timeout": "10s", "read_timeout": "30s", "timeout": "1h"}
"""It is silence that ends a request. A large one that shares a slow link may take long."""

_NO_RETRIES = {"max_retries": 0}
"""Its own would pass by the limit on requests, and could not be cancelled."""

_AWS_SOURCES = ("access_key_id", "skip_signature", "credential_provider", "web_identity_token_file")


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
                return kinds.S3Store(host, **options, **_aws_profile(config) | config)
            if family == "gs":
                return kinds.GCSStore(host, **options, **config)
            container, _, account = host.partition("@")
            config |= {"account_name": account.partition(".")[0]} if account else {}
            config |= {"sas_key": secret.query} if secret.query else {}
            return kinds.AzureStore(container, **options, **config)
        except (obstore().exceptions.BaseError, TypeError, ValueError) as error:
            cause = self.scrubbed(str(error))
        raise ValueError(f"{root!r}: its store cannot be set up: {cause}; check storage_options=")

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


def _aws_profile(config: dict[str, Any]) -> dict[str, Any]:
    """What ~/.aws has to add. obstore knows only variables, web identities and instance roles."""
    name = config.pop("profile", None)
    is_chosen, name = bool(name), name or os.environ.get("AWS_PROFILE") or "default"
    profile: dict[str, str] = {}
    for variable, path, section in (
        ("AWS_CONFIG_FILE", "~/.aws/config", name if name == "default" else f"profile {name}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name),
    ):
        parser = configparser.RawConfigParser(strict=False)
        path = os.path.expanduser(os.environ.get(variable, path))
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise ValueError(f"{path!r} is not an INI file") from None
        profile |= parser[section] if parser.has_section(section) else {}
    if name != "default" and not profile:
        raise ValueError(f"~/.aws has no profile {name!r}")

    found: dict[str, Any] = {}
    if "region" in profile and not {"AWS_REGION", "AWS_DEFAULT_REGION"} & os.environ.keys():
        found["region"] = profile["region"]
    if "endpoint_url" in profile and not any(x.startswith("AWS_ENDPOINT") for x in os.environ):
        found["endpoint"] = profile["endpoint_url"]
    has_variable = not is_chosen and any(f"AWS_{x.upper()}" in os.environ for x in _AWS_SOURCES)
    if has_variable or config.keys() & _AWS_SOURCES:
        return found
    if {"role_arn", "credential_process", "sso_session", "sso_start_url"} & profile.keys():
        return found | {"credential_provider": _boto3_provider(name)}
    keys = ("access_key_id", "secret_access_key", "session_token")
    return found | {key: profile[f"aws_{key}"] for key in keys if f"aws_{key}" in profile}


def _boto3_provider(profile: str) -> Any:
    try:
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise ValueError(f"the profile {profile!r} needs boto3; install it") from None
    return Boto3CredentialProvider(boto3.Session(profile_name=profile))
