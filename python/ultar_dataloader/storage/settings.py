"""The arguments for remote data, and their checked form."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

from ultar_dataloader.errors import UltarError
from ultar_dataloader.storage.option_names import flattened
from ultar_dataloader.util.arguments import PathLike, byte_count, optional_folder, whole
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.sealed import Sealed

_CACHE_BYTES_DEFAULT = 10 * 10**9

TIMEOUTS = {"connect_timeout": 10.0, "read_timeout": 30.0, "timeout": 3600.0}
"""It is silence that ends a request. A large one that shares a slow link may take long."""

_UNIT_SECONDS = {"ms|msec|millis": 1e-3, "|sec|second": 1, "m|min|minute": 60}
_UNIT_SECONDS |= {"h|hr|hour": 3600, "d|day": 86400}

_CLIENT_NAMES = {
    "allow_http",
    "allow_invalid_certificates",
    "ca_bundle",
    "connect_timeout",
    "default_headers",
    "proxies",
    "proxy_ca_bundle",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "root_certificate",
    "timeout",
    "user_agent",
}
_HUB_NAMES = {"endpoint", "session_token"}
_SERVER_NAMES = ("endpoint", "account_name", "base_url", "use_emulator", "connection_string")

GOOGLE_LOGINS = ("anon", "google_default", "cloud", "cache")
"""As gcsfs's `token`, these name a way to log in."""

_PLACE_ENDINGS = (
    *("_file", "_path", "ca_bundle", "certificate", "certificates", "service_account", "profile"),
    *("application_credentials", "account_name", "region", "project", "_style", "_style_request"),
    *("client_id", "object_id", "resource_id", "tenant_id", "authority_id", "role_arn", "acl"),
    *("role_session_name", "skip_signature", "s3_express", "_payer", "_pays", "bucket_owner"),
    *("server_side_encryption", "kms_key_id", "key_enabled", "storage_class", "user_agent"),
    *("use_ssl", "use_emulator", "use_azure_cli", "allow_http", "proxy_excludes"),
)
"""The options that say where the data or a login is, with any cloud's prefix."""

_ADDRESS_ENDINGS = ("endpoint", "_url", "_url_s3", "_uri", "_host", "proxies")
"""These may have a password."""

_ESSENTIAL_ENDINGS = (*_ADDRESS_ENDINGS, "customer_key_base64", "encryption_key")
"""Without one of these, requests would go elsewhere, or objects be written in another way."""


class RemoteArguments(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    max_requests_per_second: float | None


class CacheArguments(RemoteArguments, total=False):
    cache_dir: "PathLike | None"
    cache_size: int | str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that may be secret are in `sealed`, until `opened` puts them with the others."""

    config: dict[str, Any] = field(repr=False)
    """The options that are for a cloud."""
    client_options: dict[str, Any] = field(repr=False)
    sealed: Sealed[tuple[dict[str, Any], dict[str, Any]]] | None
    sealed_names: tuple[str, ...]
    loss: str = ""
    """What a pickle has left out that this process lacks, and the way out."""
    is_for_hub: bool
    """Whether `endpoint` is the Hub's, if no bucket is named."""
    max_retries: int
    max_concurrency: int
    max_requests_per_second: float | None
    cache_dir: str | None
    cache_bytes: int

    @classmethod
    def parse(cls, given: CacheArguments) -> Self:
        if unknown := given.keys() - CacheArguments.__annotations__.keys():
            raise TypeError(f"there is no argument {min(unknown)!r}")
        options = given.get("storage_options") or {}
        if not isinstance(options, Mapping):
            raise TypeError("storage_options must be a dict")
        config = flattened(options)
        client = {name: config.pop(name) for name in _CLIENT_NAMES & config.keys()}
        client |= config.pop("client_options", {})
        retries = config.pop("retry_config", {}).get("max_retries", config.pop("max_retries", 9))

        concurrency = config.pop("max_concurrency", 256)
        # The Hub's own options spell it so, and those of s3fs and gcsfs do not.
        is_for_hub = bool(options.get("endpoint")) and config.keys() <= _HUB_NAMES
        hidden, hidden_client = (
            {name: x.pop(name) for name in list(x) if not _is_public(name, x[name])}
            for x in (config, client)
        )
        if any(name.endswith("client_secret") for name in hidden):
            # By itself, it would name a managed identity.
            hidden |= {
                name: config.pop(name) for name in list(config) if name.endswith("client_id")
            }

        rate = given.get("max_requests_per_second")
        if rate is not None and not 0 < rate < math.inf:
            raise ValueError(f"max_requests_per_second must be above 0, not {rate!r}")
        folder, size = optional_folder("cache_dir", given.get("cache_dir")), given.get("cache_size")
        if folder is None and size is not None:
            folder = cache_folder(b"members")
        return cls(
            max_retries=whole("max_retries", _number(retries), most=1000),
            max_concurrency=whole("max_concurrency", _number(concurrency), least=1, most=4096),
            config=config,
            client_options=client,
            sealed=Sealed((hidden, hidden_client)) if hidden or hidden_client else None,
            sealed_names=(*hidden, *hidden_client),
            is_for_hub=is_for_hub,
            max_requests_per_second=None if rate is None else float(rate),
            cache_dir=None if folder is None else os.path.abspath(os.fsdecode(folder)),
            cache_bytes=_CACHE_BYTES_DEFAULT if size is None else byte_count("cache_size", size),
        )

    def opened(self, *, has_lost_urls: bool) -> Self:
        """With all the options that this process has. The result must not be pickled."""
        values = self.sealed.value if self.sealed else ({}, {})
        lost = [*(() if values else self.sealed_names), *["the URL's secret part"] * has_lost_urls]
        loss = (
            f"this comes from a pickle, which leaves out {', '.join(lost)}; open the dataset "
            "anew in this process, as it was opened at first"
        )
        if any(name.endswith(_ESSENTIAL_ENDINGS) for name in lost):
            raise UltarError(loss)
        config, client = values or ({}, {})
        config, client = self.config | config, self.client_options | client
        return replace(self, config=config, client_options=client, loss=loss if lost else "")

    def seconds(self, name: str) -> float:
        """One of `TIMEOUTS`. It was given in seconds, as a `timedelta`, or as in "1m 30s"."""
        given = self.client_options.get(name, TIMEOUTS[name])
        if isinstance(given, str):
            parts = re.findall(r"([0-9]*\.?[0-9]+) *([^0-9 ]*)", given)
            given = sum(float(number) * _unit_seconds(unit) for number, unit in parts)
        seconds = given.total_seconds() if hasattr(given, "total_seconds") else given
        if not (isinstance(seconds, int | float) and seconds > 0):
            raise ValueError(f"{name} in storage_options= must be a number of seconds above 0")
        return min(float(seconds), 2e6)

    def scrubbed(self, text: str) -> str:
        """The first line of a library's words, without URLs or the values of options."""
        line = re.sub(r"\w+://\S+", "the URL", text.partition("\n")[0])
        for name, value in self.config.items():
            if isinstance(value, str) and len(value) > 3 and name != "profile":
                line = line.replace(value, "...")
        return "".join(c if c.isprintable() else "?" for c in line[:300])

    @property
    def server_id(self) -> str:
        """Tells apart the servers that one URL can mean. It is empty for the usual ones."""
        variables = {k: v for k, v in os.environ.items() if k.startswith(("AWS_", "AZURE_"))}
        named = (variables | self.opened(has_lost_urls=False).config).items()
        parts = sorted(f"{k}={v}" for k, v in named if any(x in k.lower() for x in _SERVER_NAMES))
        return short_hash(ascii(parts).encode())[:16] if parts else ""


def _unit_seconds(unit: str) -> float:
    found = (x for names, x in _UNIT_SECONDS.items() if re.fullmatch(f"({names})s?", unit))
    return next(found, math.nan)


def _is_public(name: str, value: Any) -> bool:
    """Whatever is not known to be harmless counts as a secret."""
    if isinstance(value, int | float) or name in TIMEOUTS or name.endswith(_PLACE_ENDINGS):
        return True
    if name.endswith(_ADDRESS_ENDINGS):
        return not re.search("[@?]", str(value))
    return name == "session_token" and value in GOOGLE_LOGINS


def _number(value: Any) -> Any:
    """The command line gives text."""
    return int(value) if isinstance(value, str) and value.isdigit() else value
