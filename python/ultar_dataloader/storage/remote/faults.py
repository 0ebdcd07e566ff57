"""What a failed request means. The words are ours, since obstore's may hold a signed URL."""

import errno
import re
from collections.abc import Callable
from typing import NamedTuple

_CAUSES = {
    "TimedOut|kind: Timeout": "no answer came in time",
    "ConnectionRefused": "the connection was refused",
    "dns error": "the host's name is unknown",
    "error sending request": "the connection was lost",
    "IncompleteBody|UnexpectedEof|kind: Interrupted": "the answer was cut short",
    r"Requested \d+\.\.\d+, got|Content-Range": "the answer had another range",
    "HTTP error": "the connection was lost",
}


class Fault(NamedTuple):
    error_number: int
    """`ETIMEDOUT` if another attempt may succeed."""
    problem: str
    """The cause; and the way out, if no attempt will succeed."""
    status: int = 0

    @property
    def is_throttle(self) -> bool:
        return self.status in (429, 503)


REPLACED = Fault(
    errno.ESTALE,
    "the object has been replaced since it was opened; index it again if need be, and open it anew",
)
ABSENT = Fault(errno.ENOENT, "there is no such object or bucket (404); check the URL", 404)
SHORT = Fault(errno.ETIMEDOUT, "the answer was cut short")


def classify(error: Exception, scrub: Callable[[str], str]) -> Fault:
    text, kind = str(error), type(error).__name__
    found = re.search(r"non-2xx status code: (\d{3})", text)
    status = int(found[1]) if found else 0
    code = re.search(r"<Code>([A-Za-z]{1,60})</Code>", text)
    said = f"{status} {code[1]}" if code else str(status)
    if re.search(r"/latest/api/token|/computeMetadata/|/metadata/identity/", text):
        return Fault(
            errno.EPERM,
            "no credentials were found; give them in storage_options= or in the environment, "
            'or pass storage_options={"skip_signature": True} for a public bucket',
        )
    if status == 404 or isinstance(error, FileNotFoundError):
        return ABSENT
    if status == 412 and kind != "AlreadyExistsError":
        return REPLACED
    if status == 416:
        return Fault(errno.ERANGE, "the server refuses a range (416) that the object has", status)
    if status == 409 or kind == "AlreadyExistsError":
        return Fault(errno.EEXIST, "the object exists already", status)
    if status in (401, 403):
        return Fault(
            errno.EACCES,
            f"access is denied ({said}); check the credentials and what they allow, and that a "
            "signed URL has not expired",
            status,
        )
    if kind == "NotSupportedError" or "non-partial response" in text:
        return Fault(
            errno.ESPIPE,
            "the server ignores Range, so each sample would cost its whole shard; use a server "
            "that answers ranges, such as nginx, or download the shards",
        )
    if "redirect without LOCATION" in text:
        return Fault(
            errno.EIO, "the bucket is in another region; give `region` in storage_options="
        )
    if kind == "InvalidPathError" or "Could not parse path" in text or "illegal" in text:
        return Fault(errno.EIO, "a name has //, a part . or .., or a control character; rename it")
    if "InvalidCertificate" in text:
        return Fault(errno.EIO, "the server's certificate is not trusted; see SSL_CERT_FILE")
    if status in (408, 429) or (status >= 500 and status != 501) or "RequestTimeout" in said:
        return Fault(errno.ETIMEDOUT, f"the server answered {said}", status)
    if status:
        problem = f"the server refuses the request ({said}); check the URL and storage_options="
        return Fault(errno.EIO, problem, status)
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, text):
            return Fault(errno.ETIMEDOUT, cause)
    return Fault(errno.EIO, f"the request has failed: {scrub(text)}; check the URL and the server")


def error_of(fault: Fault, url: str) -> OSError:
    return OSError(fault.error_number, fault.problem, url)
