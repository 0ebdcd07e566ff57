"""The arguments for remote data, and their checked form."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from ultar_dataloader.util.arguments import PathLike, byte_count, optional_folder, whole
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.hashing import short_hash

_CACHE_BYTES_DEFAULT = 10 * 10**9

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
    "proxy_url",
    "read_timeout",
    "timeout",
    "user_agent",
}
_PLACE_NAMES = ("endpoint", "account_name", "base_url", "use_emulator")


class RemoteArguments(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    max_requests_per_second: float | None


class CacheArguments(RemoteArguments, total=False):
    cache_dir: "PathLike | None"
    cache_size: int | str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    config: dict[str, Any] = field(repr=False)
    """obstore's keywords for a store."""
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
                "max_concurrency", _number(config.pop("max_concurrency", 128)), least=1, most=4096
            ),
            config=config,
            client_options=client,
            max_requests_per_second=None if rate is None else float(rate),
            cache_dir=None if folder is None else os.path.abspath(os.fsdecode(folder)),
            cache_bytes=_CACHE_BYTES_DEFAULT if size is None else byte_count("cache_size", size),
        )

    @property
    def place(self) -> str:
        """Tells apart the servers that one URL can mean. It is empty for the usual ones."""
        variables = {k: v for k, v in os.environ.items() if k.startswith(("AWS_", "AZURE_"))}
        named = (variables | self.config).items()
        parts = sorted(f"{k}={v}" for k, v in named if any(x in k.lower() for x in _PLACE_NAMES))
        return short_hash(ascii(parts).encode())[:16] if parts else ""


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
