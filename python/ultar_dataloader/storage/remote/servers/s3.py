"""S3 and its look-alikes. botocore finds the user's login, region and endpoint, and signs."""

import base64
import functools
import os
import re
from typing import Any

from msgspec import Struct

from ultar_dataloader.storage.option_names import is_true
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.faults import RequestFault
from ultar_dataloader.storage.remote.servers.bucket import Call, base64_of, md5, parsed
from ultar_dataloader.storage.remote.servers.login import (
    Credentials,
    Login,
    NoLoginError,
    Provider,
)
from ultar_dataloader.storage.remote.servers.xml_bucket import XmlBucket
from ultar_dataloader.util.extras import imported

_KEYS = ("access_key_id", "secret_access_key")
_CONTAINER = ("container_credentials_full_uri", "container_credentials_relative_uri")
_LOGINS = (*_KEYS, *_CONTAINER, "profile", "web_identity_token_file")

_SSE = "x-amz-server-side-encryption"
_OF_NEW_OBJECTS = {
    "server_side_encryption": _SSE,
    "sse_kms_key_id": f"{_SSE}-aws-kms-key-id",
    "sse_bucket_key_enabled": f"{_SSE}-bucket-key-enabled",
    "acl": "x-amz-acl",
    "storage_class": "x-amz-storage-class",
}
"""The options that become headers of a new object."""

_NEEDLESS = {"checksum_algorithm", "conditional_put", "copy_if_not_exists", "disable_bulk_delete"}
_NEEDLESS |= {"disable_tagging", "imdsv1_fallback", "unsigned_payload"}
"""Other clients' options, for choices that do not arise here."""


class _Session(Struct, rename="pascal"):
    access_key_id: str
    secret_access_key: str
    session_token: str


class _CreateSessionResult(Struct, rename="pascal"):
    credentials: _Session


class S3(XmlBucket):
    prefixes = ("aws_",)
    option_names = (
        *(*_LOGINS, *_OF_NEW_OBJECTS, *_NEEDLESS, "sse_customer_key_base64", "skip_signature"),
        *("session_token", "role_arn", "role_session_name", "container_authorization_token_file"),
        *("endpoint", "endpoint_url_s3", "metadata_endpoint", "sts_endpoint", "use_ssl"),
        *("region", "default_region", "request_payer", "requester_pays", "s3_express"),
        *("virtual_hosted_style_request", "addressing_style", "expected_bucket_owner"),
        *("use_dualstack_endpoint", "use_fips_endpoint"),
    )

    def configure(self, url: str) -> None:
        given, options = self.given, self.options
        # With these, a profile that the environment names need not exist.
        is_complete = "region" in given and "endpoint" in given and "profile" not in given
        is_complete &= "access_key_id" in given or "skip_signature" in given
        session = self._session(may_lack_profile=is_complete)
        self._scheme = scheme = "https" if is_true(given.get("use_ssl", True)) else "http"
        self._region: str = (
            given.get("region")
            or given.get("default_region")
            or options.get("region")
            or session.get_config_variable("region")
            or "us-east-1"
        )
        names = ("endpoint_url_s3", "endpoint_url", "endpoint")
        endpoint = next(filter(None, (x.get(y) for x in (given, options) for y in names)), None)
        endpoint = endpoint or _configured_endpoint(session)
        self._endpoint = endpoint and (endpoint if "://" in endpoint else f"{scheme}://{endpoint}")
        self._ca_bundle: str | None = session.get_config_variable("ca_bundle")
        self.curl.authorities(self._ca_bundle)  # A wrong path is refused at once.
        configured = session.get_config_variable("s3") or {}
        self._style = given.get("addressing_style") or configured.get("addressing_style", "auto")
        if self._style not in ("auto", "path", "virtual"):
            raise ValueError("addressing_style must be auto, path or virtual")
        self._customer_key = _customer_key_headers(options.get("sse_customer_key_base64"))
        self._express: Login | None = None

        if self.is_anonymous(has_explicit_login=any(map(given.get, _LOGINS))):
            return
        if provider := given.get("credential_provider"):
            self.login = Login.of_user(self.settings, provider)
        elif any(map(given.get, _KEYS)):
            if not all(map(options.get, _KEYS)):
                raise ValueError("access_key_id and secret_access_key go together")
            keys = {name: options[name] for name in _KEYS}
            self.login = Login.fixed(self.settings, **keys, token=given.get("session_token"))
        else:
            self.login = self.new_login(self._find_login, "log in as for the AWS CLI")
        if self.is_set("s3_express"):
            self._express = Login(
                lambda: self._new_session, self.settings, remedy="", has_worked=True
            )

    def signed(self, call: Call) -> Request:
        headers = {**call.headers, **self._headers_for(call)}
        if not self.login:
            return Request(self._address() + call.tail, headers, self._ca_bundle)
        keys = self.login.current()
        if self._express:
            keys = dict(self._express.current())
            headers["x-amz-s3session-token"] = keys.pop("session_token")
        return self._signed_with(keys, call._replace(headers=headers))

    def mend(self, fault: RequestFault) -> RequestFault:
        """S3 names a bucket's region in every answer about it, refusals too."""
        if fault.status not in (301, 307, 400) or fault.code in faults.EXPIRED_CODES:
            return fault
        reply = self.curl.get(
            Request(f"{self._address()}?list-type=2&max-keys=0", {}, self._ca_bundle)
        )
        region = reply.headers.get("x-amz-bucket-region", "")
        if not re.fullmatch(r"[a-z0-9-]{1,40}", region):
            return fault
        is_news, self._region = region != self._region, region
        # Another thread may have learnt it since this request was sent.
        is_moved = is_news or fault.status != 400 or fault.code == "AuthorizationHeaderMalformed"
        return faults.passing(f"the bucket was in the region {region}") if is_moved else fault

    def _headers_for(self, call: Call) -> dict[str, str]:
        # S3 refuses a header of its own that is not signed.
        headers = {k: v for k, v in self.curl.headers.items() if k.lower().startswith("x-amz-")}
        payer = self.options.get("request_payer")
        if self.is_set("requester_pays") or is_true(payer) or str(payer).lower() == "requester":
            headers["x-amz-request-payer"] = "requester"
        if owner := self.given.get("expected_bucket_owner"):
            headers["x-amz-expected-bucket-owner"] = str(owner)
        if "uploads" in call.query or (call.method == "PUT" and not call.query):
            found = ((header, self.options.get(name)) for name, header in _OF_NEW_OBJECTS.items())
            headers |= {k: str(v).lower() if isinstance(v, bool) else v for k, v in found if v}
        if self._customer_key and call.key and call.method != "DELETE":
            headers = {k: v for k, v in headers.items() if not k.startswith(_SSE)}
            headers |= self._customer_key
        return headers

    def _signed_with(self, keys: Credentials, call: Call) -> Request:
        from botocore import auth, awsrequest, credentials

        address = self._address() + call.tail
        request = awsrequest.AWSRequest(call.method, address, call.headers, call.body)
        # Over TLS, Content-MD5 then spares the body a second hash.
        request.context["has_streaming_input"] = True
        own = credentials.Credentials(*map(keys.get, (*_KEYS, "token")))
        auth.S3SigV4Auth(own, "s3express" if self._express else "s3", self._region).add_auth(
            request
        )
        return Request(address, dict(request.headers), self._ca_bundle)

    def _new_session(self) -> Credentials:
        """A directory bucket takes only keys of its own, which last five minutes."""
        assert self.login
        reply = self.curl.get(
            self._signed_with(self.login.current(), Call("GET", "", {"session": ""}))
        )
        if reply.status != 200:
            raise NoLoginError(f" (the bucket answers {reply.status} when asked for a session)")
        session = parsed(reply, _CreateSessionResult).credentials
        return {name: getattr(session, name) for name in session.__struct_fields__}

    def _address(self) -> str:
        is_virtual = self._style == "virtual"
        if self._endpoint:
            scheme, _, place = self._endpoint.rstrip("/").partition("://")
            if self.is_set("virtual_hosted_style_request"):
                # For obstore, such an endpoint has the bucket's name in it.
                return f"{scheme}://{place}"
            is_virtual &= not re.match(r"\[|[0-9.]+(?:[:/]|$)", place)
            return f"{scheme}://{f'{self.name}.{place}' if is_virtual else f'{place}/{self.name}'}"
        is_virtual |= self.is_set("virtual_hosted_style_request")
        domain = f"{self._region}.amazonaws.com{'.cn' if self._region.startswith('cn-') else ''}"
        if self.is_set("s3_express"):
            zone = self.name.removesuffix("--x-s3").removesuffix("--xa-s3").rpartition("--")[2]
            return f"{self._scheme}://{self.name}.s3express-{zone}.{domain}"
        service = "s3-fips" if self.is_set("use_fips_endpoint") else "s3"
        domain = f"{service}{'.dualstack' * self.is_set('use_dualstack_endpoint')}.{domain}"
        is_virtual |= service != "s3"
        host = f"{self.name}.{domain}" if is_virtual else f"{domain}/{self.name}"
        return f"{self._scheme}://{host}"

    def _session(self, *, may_lack_profile: bool = False) -> Any:
        errors = imported("botocore.exceptions", extra="remote")
        session = imported("botocore.session", extra="remote").Session(
            profile=self.given.get("profile")
        )
        if metadata := self.options.get("metadata_endpoint"):
            session.set_config_variable("ec2_metadata_service_endpoint", metadata)
        try:
            session.get_scoped_config()
        except errors.ProfileNotFound as error:
            if may_lack_profile:
                return type(session)({"profile": (None, None, None, None)})
            raise ValueError(f"~/.aws has no profile {error.kwargs['profile']!r}") from None
        except errors.ConfigParseError as error:
            raise ValueError(f"{error.kwargs['path']!r} is not an INI file") from None
        return session

    def _find_login(self) -> Provider:
        session = self._session()
        from botocore import config, credentials

        # These are for the calls that assume a role.
        session.set_config_variable("ca_bundle", self.curl.authorities(self._ca_bundle))
        if proxies := self.login_proxies():
            session.set_default_client_config(config.Config(proxies=proxies))
        if any(map(self.given.get, _CONTAINER)):
            named = {f"AWS_{name.upper()}": value for name, value in self.given.items()}
            tokens = {k: v for k, v in os.environ.items() if k.startswith("AWS_CONTAINER_AUTH")}
            found = credentials.ContainerProvider(tokens | named).load()
        elif "web_identity_token_file" in self.given:
            sts = {"region_name": self._region, "endpoint_url": self.options.get("sts_endpoint")}
            found = credentials.AssumeRoleWithWebIdentityProvider(
                lambda: {"profiles": {"given": self.options}},
                functools.partial(session.create_client, **sts),
                "given",
                disable_env_vars=True,
            ).load()
        else:
            found = session.get_credentials()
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


def _customer_key_headers(key: str | None) -> dict[str, str]:
    if not key:
        return {}
    return {
        f"{_SSE}-customer-algorithm": "AES256",
        f"{_SSE}-customer-key": key,
        f"{_SSE}-customer-key-md5": base64_of(md5(base64.b64decode(key)).digest()),
    }


def _configured_endpoint(session: Any) -> str | None:
    from botocore.configprovider import ConfiguredEndpointProvider

    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    provider = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
    endpoint: str | None = provider.provide()
    return endpoint
