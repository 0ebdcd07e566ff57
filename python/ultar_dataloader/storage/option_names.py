"""Gives `storage_options` our names. People bring those that they have for pandas and fsspec."""

import base64
import os
from collections.abc import Mapping
from typing import Any

_GROUPS = {"config", "client_kwargs", "config_kwargs", "session_kwargs", "retries"}
_GROUPS |= {"s3", "s3_additional_kwargs", "proxies_config"}
"""Each holds further options."""

_NAMES = {
    "key": "access_key_id",
    "username": "access_key_id",
    "secret": "secret_access_key",
    "password": "secret_access_key",
    "token": "session_token",
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "profile_name": "profile",
    "headers": "default_headers",
    "proxy": "proxy_url",
    "connection_timeout": "connect_timeout",
    "requests_timeout": "read_timeout",
    "max_attempts": "max_retries",
    "serversideencryption": "server_side_encryption",
    "ssekmskeyid": "sse_kms_key_id",
    "bucketkeyenabled": "sse_bucket_key_enabled",
    "requestpayer": "request_payer",
    "storageclass": "storage_class",
    "expectedbucketowner": "expected_bucket_owner",
}

_NEEDLESS = {
    # fsspec's caches, blocks and event loop
    *("asynchronous", "batch_size", "block_size", "blocksize", "cache_options", "cache_regions"),
    *("cache_timeout", "cache_type", "default_block_size", "default_cache_type", "encoded"),
    *("default_fill_cache", "listings_expiry_time", "loop", "max_paths", "same_scheme"),
    *("simple_links", "skip_instance_cache", "trust_env", "use_listings_cache", "version_aware"),
    # s3fs and botocore
    *("api_version", "fixed_upload_size", "local_expiry_check", "max_pool_connections", "mode"),
    *("parameter_validation", "payload_signing_enabled", "request_checksum_calculation"),
    *("response_checksum_validation", "ssecustomeralgorithm", "tcp_keepalive", "user_agent_extra"),
    *("use_accelerate_endpoint", "us_east_1_regional_endpoint", "user_agent_appid"),
    # gcsfs, adlfs and the Hub
    *("access", "check_connection", "consistency", "default_location", "secure_serialize"),
    *("assume_container_exists", "location_mode", "socket_timeout", "expand_info", "max_workers"),
}
"""They tune what Ultar does not have, or does in its own way."""

_HEADERS = {"accept", "authorization", "cookie", "from", "origin", "referer"}
"""For a web server, pandas takes the options themselves as headers. Most others have a hyphen."""

_CONNECTION_NAMES = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        own = {} if value is None else _translated(str(name), value)
        if "default_headers" in own:
            if not isinstance(headers := own["default_headers"], Mapping):
                raise TypeError("headers in storage_options= must be a dict")
            own["default_headers"] = {**flat.get("default_headers", {}), **headers}
        flat |= own
    return flat


def of_connection_string(text: str) -> dict[str, str]:
    """The options that one of Azure's holds."""
    parts = (part.strip().partition("=") for part in text.split(";"))
    said = {name.lower(): value for name, _, value in parts}
    found = {ours: said[theirs] for theirs, ours in _CONNECTION_NAMES.items() if theirs in said}
    if not found:
        raise ValueError("the connection string has no AccountName; copy all of it")
    if "account_name" in found and "endpointsuffix" in said:
        start = f"{said.get('defaultendpointsprotocol', 'https')}://{found['account_name']}"
        found.setdefault("endpoint", f"{start}.blob.{said['endpointsuffix']}")
    if "endpoint" in found:
        found.setdefault("account_name", found["endpoint"].rpartition("//")[2].partition(".")[0])
    return found


def is_true(value: Any) -> bool:
    """Variables and the command line give text."""
    return str(value).lower() in ("true", "1", "yes", "y", "on")


def basic_login(login: str) -> dict[str, str]:
    """The header for `USER:PASSWORD`."""
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _translated(given: str, value: Any) -> dict[str, Any]:
    match name := given.lower().removeprefix("aws_"):
        case _ if name in _NEEDLESS:
            return {}
        case _ if name in _GROUPS:
            if not isinstance(value, Mapping):
                raise TypeError(f"{name} in storage_options= must be a dict")
            return flattened(value)
        case _ if name in _HEADERS or "-" in name:
            return {"default_headers": {given: value}}
        case "auth" if isinstance(value, tuple | list):
            return {"default_headers": basic_login(":".join(value[:2]))}
        case "cookies" if isinstance(value, Mapping):
            return {"default_headers": {"Cookie": "; ".join(map("=".join, value.items()))}}
        case "verify" | "verify_ssl" | "ssl" | "ca_bundle" | "proxy_ca_bundle":
            return _trust(value, "proxy_ca_bundle" if name == "proxy_ca_bundle" else "ca_bundle")
        case "timeout" if hasattr(value, "sock_read"):
            limits = {"timeout": value.total, "read_timeout": value.sock_read}
            limits["connect_timeout"] = value.sock_connect or value.connect
            return {name: seconds for name, seconds in limits.items() if seconds}
        case "total_max_attempts":
            return {"max_retries": int(value) - 1}
        case "signature_version":
            # botocore's UNSIGNED is an object. Every server takes the version that we sign with.
            is_signed = isinstance(value, str) and value.lower() != "unsigned"
            return {} if is_signed else {"skip_signature": True}
        case "ssecustomerkey":
            return {"sse_customer_key_base64": base64.b64encode(os.fsencode(value)).decode()}
        case "connection_string":
            return of_connection_string(value)
        case "account_host":
            return {"endpoint": f"https://{value}"}
    return {_NAMES.get(name, name): value}


def _trust(value: Any, bundle_name: str) -> dict[str, Any]:
    """It is a switch, the path of some certificates, or an `SSLContext`."""
    if hasattr(value, "get_ca_certs") and value.verify_mode:
        import ssl

        return {
            "root_certificate": "".join(map(ssl.DER_cert_to_PEM_cert, value.get_ca_certs(True)))
        }
    if hasattr(value, "get_ca_certs") or str(value).lower() in ("false", "0"):
        return {"allow_invalid_certificates": True}
    return {} if is_true(value) else {bundle_name: os.path.abspath(os.fsdecode(value))}
