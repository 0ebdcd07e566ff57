"""Tells obstore's errors apart, for which there is only their text."""

import errno
import re
from collections.abc import Callable

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.faults import Fault

_LOGIN = r"/latest/(api/token|meta-data)|/computeMetadata/|/metadata/identity/|AttemptError"

_NO_LOGIN = Fault(
    errno.EPERM,
    "no credentials were found; give them in storage_options= or in the environment, "
    'or pass storage_options={"skip_signature": True} for a public bucket',
)

_BY_TEXT = {
    "non-partial response": faults.NO_RANGES,
    "redirect without LOCATION": Fault(
        errno.EIO, "the bucket is in another region; give `region` in storage_options=", 301
    ),
    "InvalidPathError|Could not parse path|illegal": Fault(
        errno.EIO, "a name has //, a part . or .., or a control character; rename it"
    ),
    "InvalidCertificate": faults.UNTRUSTED,
    "TimedOut|kind: Timeout": faults.SILENCE,
    "ConnectionRefused": faults.REFUSED,
    "dns error": faults.UNKNOWN_HOST,
    "error sending request": faults.LOST,
    "IncompleteBody|UnexpectedEof|kind: Interrupted": faults.SHORT,
    r"Requested \d+\.\.\d+, got|Content-Range": faults.OTHER_RANGE,
    "HTTP error": faults.LOST,
}


def classify(error: Exception, scrub: Callable[[str], str], *, has_logged_in: bool) -> Fault:
    text, kind = str(error), type(error).__name__
    found = re.search(r"non-2xx status code: (\d{3})", text)
    status = int(found[1]) if found else 0
    if re.search(_LOGIN, text):
        return faults.passing("the login could not be renewed") if has_logged_in else _NO_LOGIN
    if isinstance(error, FileNotFoundError):
        return faults.ABSENT
    if kind == "AlreadyExistsError" and status != 409:
        return faults.EXISTS
    if status:
        return faults.of_status(status, text)
    if kind == "NotSupportedError":
        return faults.NO_RANGES
    for pattern, fault in _BY_TEXT.items():
        if re.search(pattern, f"{kind} {text}"):
            return fault
    return Fault(errno.EIO, f"the request has failed: {scrub(text)}; check the URL and the server")
