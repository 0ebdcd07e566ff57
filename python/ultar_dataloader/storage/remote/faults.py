"""What a failed request means. The words are ours, since a library's may hold a signed URL."""

import errno
import re
from typing import NamedTuple


class RequestFault(NamedTuple):
    error_number: int
    """`ETIMEDOUT` if another attempt may succeed."""
    problem: str
    """The cause; and the way out, if no attempt will succeed."""
    status: int = 0
    code: str = ""
    """The name that a cloud gives it."""

    @property
    def is_throttle(self) -> bool:
        return self.status in (429, 503)


class AttemptError(Exception):
    """`retry_at` is the monotonic time until which a throttling server wants peace, or 0."""

    def __init__(self, fault: RequestFault, retry_at: float = 0.0) -> None:
        super().__init__(fault.problem)
        self.fault = fault
        self.retry_at = retry_at


def passing(problem: str) -> RequestFault:
    return RequestFault(errno.ETIMEDOUT, problem)


REPLACED = RequestFault(
    errno.ESTALE,
    "the object has been replaced since it was opened; index it again if need be, and open it anew",
)
ABSENT = RequestFault(errno.ENOENT, "there is no such object or bucket (404); check the URL", 404)
EXISTS = RequestFault(errno.EEXIST, "the object exists already", 409)
CANCELLED = RequestFault(errno.ECANCELED, "the request was cancelled")
NO_RANGES = RequestFault(
    errno.ESPIPE,
    "the server ignores Range, so each sample would cost its whole shard; use a server that "
    "answers ranges, such as nginx, or download the shards",
)
UNTRUSTED = RequestFault(
    errno.EIO,
    "the server's certificate is not trusted; name its authority in SSL_CERT_FILE, or as "
    "ca_bundle in storage_options=",
)
DOWNGRADE = RequestFault(
    errno.EPERM,
    "the server redirects from https to http, where others could read and change the data; have "
    "it redirect to https, or give the http URL yourself",
)
CIRCLE = RequestFault(errno.EIO, "the server redirects in a circle; check the URL")
MALFORMED = RequestFault(errno.EIO, "the URL, or a redirect, is malformed; check it")
PROXY_LOGIN = RequestFault(
    errno.EACCES, "the proxy wants a login (407); give it in the proxy's URL", 407
)
SHORT = passing("the answer was cut short")
OTHER_RANGE = passing("the answer had another range")
SILENCE = passing("no answer came in time")
REFUSED = passing("the connection was refused")
UNKNOWN_HOST = passing("the host's name is unknown")
LOST = passing("the connection was lost")

_PASSING_CODES = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted"}
EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired"}


def of_status(status: int, body: str = "") -> RequestFault:
    found = re.search(r"<Code>([A-Za-z]{1,60})</Code>", body)
    code = found[1] if found else ""
    said = f"{status} {code}".strip()
    if status == 404:
        return ABSENT
    if status == 407:
        return PROXY_LOGIN
    if status == 412:
        return REPLACED
    if status == 416:
        return RequestFault(
            errno.ERANGE, "the server refuses a range (416) that the object has", status
        )
    if code in EXPIRED_CODES:
        return RequestFault(errno.ETIMEDOUT, f"the credentials had expired ({said})", status, code)
    if status in (408, 429) or (status >= 500 and status != 501) or code in _PASSING_CODES:
        return RequestFault(errno.ETIMEDOUT, f"the server answered {said}", status, code)
    if status == 409:
        return EXISTS
    if status in (401, 403):
        problem = (
            f"access is denied ({said}); check the name, the credentials and what they allow, "
            "and that a signed URL has not expired"
        )
        return RequestFault(errno.EACCES, problem, status, code)
    problem = f"the server refuses the request ({said}); check the URL and storage_options="
    return RequestFault(errno.EIO, problem, status, code)


def error_of(fault: RequestFault, url: str) -> OSError:
    return OSError(fault.error_number, fault.problem, url)
