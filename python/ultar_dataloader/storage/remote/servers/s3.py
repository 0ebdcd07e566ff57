"""S3 and its look-alikes. botocore finds the user's login, region and endpoint."""

import functools
import os
import re
from typing import Any

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.faults import Fault
from ultar_dataloader.storage.remote.library import obstore
from ultar_dataloader.storage.remote.servers.login import Credentials, Login, NoLoginError, Source
from ultar_dataloader.storage.remote.servers.xml_bucket import XmlBucket
from ultar_dataloader.storage.settings import is_true
from ultar_dataloader.util.extras import imported

_OBSTORE_LOGINS = {
    "container_credentials_full_uri",
    "container_credentials_relative_uri",
    "credential_provider",
    "web_identity_token_file",
}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class S3(XmlBucket):
    def configure(self, url: str) -> None:
        config = self.config
        self._profile = config.pop("profile", None)
        session = functools.cache(self._session)
        if is_true(config.pop("requester_pays", False)):
            config["request_payer"] = True
        config.setdefault("disable_bulk_delete", True)
        self._scheme = scheme = "https" if is_true(config.pop("use_ssl", True)) else "http"

        config["region"] = (
            config.get("region")
            or config.pop("default_region", None)
            or os.environ.get("AWS_REGION")
            or session().get_config_variable("region")
            or "us-east-1"
        )
        named = [config.pop(x, None) for x in ("endpoint_url_s3", "endpoint")]
        endpoint = next(filter(None, [*named, *map(os.environ.get, _ENDPOINT_VARIABLES)]), None)
        endpoint = endpoint or _configured_endpoint(session())
        self._endpoint = endpoint and (endpoint if "://" in endpoint else f"{scheme}://{endpoint}")

        keys = {x: config.pop(x, None) for x in ("access_key_id", "secret_access_key")}
        token = config.pop("session_token", None)
        is_obstores = bool(_OBSTORE_LOGINS & config.keys())
        is_explicit = bool(any(keys.values()) or self._profile or is_obstores)
        self.choose_anonymous("AWS_", has_explicit_login=is_explicit)
        if self.is_anonymous or is_obstores:
            return
        if any(keys.values()):
            keys = {x: value or self.setting(x, "AWS_") for x, value in keys.items()}
            if not all(keys.values()):
                raise ValueError("access_key_id and secret_access_key go together")
            self.login = Login.fixed(**keys, token=token)
        else:
            session()  # A profile that is not there is refused at once.
            remedy = "log in as for the AWS CLI"
            self.login = Login(self._find_login, remedy=remedy, has_worked=self.has_read)

    @property
    def can_sign(self) -> bool:
        return super().can_sign and not self._is_set("s3_express")

    def new_store(self, **keywords: Any) -> Any:
        if not self._is_set("s3_express") or self._endpoint:
            # Unless both are given, a variable would win.
            keywords |= dict.fromkeys(("endpoint", "aws_endpoint_url_s3"), self._host())
        return obstore()._store.S3Store(self.name, **keywords)

    def signed(self, tail: str) -> Request:
        address = self._address() + tail
        if not self.login:
            return Request(address)
        from botocore import auth, awsrequest, credentials

        own = self.login.current()
        keys = credentials.Credentials(own["access_key_id"], own["secret_access_key"], own["token"])
        payer = str(self.setting("request_payer", "AWS_")).lower()
        headers = {"x-amz-request-payer": "requester"} if payer in ("true", "requester") else {}
        request = awsrequest.AWSRequest("GET", address, headers)
        auth.S3SigV4Auth(keys, "s3", self.config["region"]).add_auth(request)
        return Request(address, dict(request.headers))

    def mend(self, fault: Fault) -> Fault:
        """S3 names a bucket's region in every answer about it, refusals too."""
        if fault.status not in (301, 400) or fault.code in faults.EXPIRED_CODES:
            return super().mend(fault)
        reply = self.curl.get(Request(f"{self._address()}?list-type=2&max-keys=0"))
        region = reply.headers.get("x-amz-bucket-region", "")
        if not re.fullmatch(r"[a-z0-9-]{1,40}", region):
            return fault
        is_news = region != self.config["region"]
        if is_news:
            self.config["region"] = region
            self.forget_stores()
        # Another thread may have learnt it since this request was sent.
        is_moved = is_news or fault.status == 301 or fault.code == "AuthorizationHeaderMalformed"
        return faults.passing(f"the bucket was in the region {region}") if is_moved else fault

    def _is_set(self, name: str) -> bool:
        return is_true(self.setting(name, "AWS_"))

    def _host(self) -> str:
        """With virtual hosts, it includes the bucket."""
        bucket = f"{self.name}." if self._is_set("virtual_hosted_style_request") else ""
        region = self.config["region"]
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        return (self._endpoint or f"{self._scheme}://{bucket}s3.{region}.{domain}").rstrip("/")

    def _address(self) -> str:
        is_virtual = self._is_set("virtual_hosted_style_request")
        return self._host() if is_virtual else f"{self._host()}/{self.name}"

    def _session(self) -> Any:
        errors = imported("botocore.exceptions", extra="remote")
        session = imported("botocore.session", extra="remote").Session(profile=self._profile)
        if metadata := self.setting("metadata_endpoint", "AWS_"):
            session.set_config_variable("ec2_metadata_service_endpoint", metadata)
        try:
            session.get_scoped_config()
        except errors.ProfileNotFound as error:
            raise ValueError(f"~/.aws has no profile {error.kwargs['profile']!r}") from None
        except errors.ConfigParseError as error:
            raise ValueError(f"{error.kwargs['path']!r} is not an INI file") from None
        return session

    def _find_login(self) -> Source:
        found = self._session().get_credentials()
        if found is None:
            raise NoLoginError

        def current() -> Credentials:
            keys = found.get_frozen_credentials()
            return {
                "access_key_id": keys.access_key,
                "secret_access_key": keys.secret_key,
                "token": keys.token,
            }

        return current


def _configured_endpoint(session: Any) -> str | None:
    from botocore.configprovider import ConfiguredEndpointProvider

    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    provider = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
    endpoint: str | None = provider.provide()
    return endpoint
