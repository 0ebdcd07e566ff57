"""Reads ~/.aws, since obstore knows only variables, web identities and instance roles."""

import os
from typing import Any

_FILE_VARIABLES = {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}
_SOURCES = ("access_key_id", "skip_signature", "credential_provider", "web_identity_token_file")


def profile_options(config: dict[str, Any]) -> dict[str, Any]:
    """What a profile has to add to obstore's keywords, out of which its name is taken."""
    name = config.pop("profile", None)
    is_chosen, name = bool(name), name or os.environ.get("AWS_PROFILE") or "default"
    # botocore takes a fifth of a second to import, which a machine without profiles is spared.
    has_files = os.path.isdir(os.path.expanduser("~/.aws")) or _FILE_VARIABLES & os.environ.keys()
    profile = _profiles().get(name, {}) if has_files else {}
    if name != "default" and not profile:
        raise ValueError(f"~/.aws has no profile {name!r}")

    found: dict[str, Any] = {}
    if "region" in profile and not {"AWS_REGION", "AWS_DEFAULT_REGION"} & os.environ.keys():
        found["region"] = profile["region"]
    if "endpoint_url" in profile and not any(x.startswith("AWS_ENDPOINT") for x in os.environ):
        found["endpoint"] = profile["endpoint_url"]
    has_variable = not is_chosen and any(f"AWS_{x.upper()}" in os.environ for x in _SOURCES)
    if has_variable or config.keys() & _SOURCES:
        return found
    if {"role_arn", "credential_process", "sso_session", "sso_start_url"} & profile.keys():
        return found | {"credential_provider": _boto3_provider(name)}
    keys = ("access_key_id", "secret_access_key", "session_token")
    return found | {key: profile[f"aws_{key}"] for key in keys if f"aws_{key}" in profile}


def _profiles() -> dict[str, dict[str, str]]:
    import botocore.exceptions
    import botocore.session

    try:
        return dict(botocore.session.Session().full_config["profiles"])
    except botocore.exceptions.ConfigParseError as error:
        raise ValueError(f"{error.kwargs['path']!r} is not an INI file") from None


def _boto3_provider(profile: str) -> Any:
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    return Boto3CredentialProvider(boto3.Session(profile_name=profile))
