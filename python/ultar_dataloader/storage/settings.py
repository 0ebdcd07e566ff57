"""The arguments for remote data, and their checked form."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from ultar_dataloader.util.arguments import PathLike, byte_count, optional_folder, whole
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.hashing import short_hash

_CACHE_BYTES_DEFAULT = 10 * 10**9

TIMEOUTS = {"connect_timeout": 10.0, "read_timeout": 30.0, "timeout": 3600.0}
"""It is silence that ends a request. A large one that shares a slow link may take long."""

_UNIT_SECONDS = {"ms|msec|millis": 1e-3, "|sec|second": 1, "m|min|minute": 60}
_UNIT_SECONDS |= {"h|hr|hour": 3600, "d|day": 86400}

_FSSPEC_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "headers": "default_headers",
}
_CLIENT_NAMES = {
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_headers",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "root_certificate",
    "timeout",
    "user_agent",
}
_SERVER_NAMES = ("endpoint", "account_name", "base_url", "use_emulator")


class RemoteArguments(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    max_requests_per_second: float | None


class CacheArguments(RemoteArguments, total=False):
    cache_dir: "PathLike | None"
    cache_size: int | str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    config: dict[str, Any] = field(repr=False)
    """The options that are for a cloud."""
    client_options: dict[str, Any] = field(repr=False)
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
        config = _flattened(options)
        client = {name: config.pop(name) for name in _CLIENT_NAMES & config.keys()}
        client |= config.pop("client_options", {})
        retries = config.pop("retry_config", {}).get("max_retries", config.pop("max_retries", 9))

        rate = given.get("max_requests_per_second")
        if rate is not None and not 0 < rate < math.inf:
            raise ValueError(f"max_requests_per_second must be above 0, not {rate!r}")
        folder, size = optional_folder("cache_dir", given.get("cache_dir")), given.get("cache_size")
        if folder is None and size is not None:
            folder = cache_folder(b"members")
        return cls(
            max_retries=whole("max_retries", _number(retries), most=1000),
            max_concurrency=whole(
                "max_concurrency", _number(config.pop("max_concurrency", 256)), least=1, most=4096
            ),
            config=config,
            client_options=client,
            max_requests_per_second=None if rate is None else float(rate),
            cache_dir=None if folder is None else os.path.abspath(os.fsdecode(folder)),
            cache_bytes=_CACHE_BYTES_DEFAULT if size is None else byte_count("cache_size", size),
        )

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
        named = (variables | self.config).items()
        parts = sorted(f"{k}={v}" for k, v in named if any(x in k.lower() for x in _SERVER_NAMES))
        return short_hash(ascii(parts).encode())[:16] if parts else ""


def is_true(value: Any) -> bool:
    """Variables and the command line give text."""
    return str(value).lower() in ("true", "1", "yes", "y", "on")


def _unit_seconds(unit: str) -> float:
    found = (x for names, x in _UNIT_SECONDS.items() if re.fullmatch(f"({names})s?", unit))
    return next(found, math.nan)


def _flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """People bring the options that they have for fsspec and pandas."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if name in ("config", "client_kwargs"):
            flat |= _flattened(value)
        elif value is not None:
            plain = str(name).lower().removeprefix("aws_")
            flat[_FSSPEC_NAMES.get(plain, plain)] = value
    return flat


def _number(value: Any) -> Any:
    """The command line gives text."""
    return int(value) if isinstance(value, str) and value.isdigit() else value
