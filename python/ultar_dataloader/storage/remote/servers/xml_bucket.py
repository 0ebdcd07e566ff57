"""What S3 and GCS share: the way to address an object, and to list a folder.

obstore's listing would take a folder's marker for a file, and fail on any key with `//`.
"""

import abc
import datetime
import errno
import functools
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.faults import AttemptError, Fault
from ultar_dataloader.storage.remote.servers.bucket import Bucket
from ultar_dataloader.storage.remote.versions import Version
from ultar_dataloader.storage.urls import Place

_NO_LISTING = Fault(errno.EIO, "the server's answer is no listing of a bucket; check the endpoint")


class XmlBucket(Bucket):
    @abc.abstractmethod
    def signed(self, tail: str) -> Request:
        """A GET of what follows the bucket's address."""

    def request_for(self, url: str) -> Request | None:
        return self.signed(f"/{quote(Place.of(url).path)}") if self.can_sign else None

    def list(self, folder: str, errand: Errand) -> dict[str, Version]:
        if not self.can_sign:
            return super().list(folder, errand)
        prefix = Place.of(folder).path
        query = {"encoding-type": "url", "list-type": "2", "prefix": prefix}
        listed = {}
        while True:
            page = self.request(folder, errand, functools.partial(self._page, query))
            is_encoded = page.findtext("{*}EncodingType") == "url"
            for entry in page.iterfind("{*}Contents"):
                fields = {x.tag.rpartition("}")[2]: x.text or "" for x in entry}
                try:
                    key = unquote_plus(fields["Key"]) if is_encoded else fields["Key"]
                    version = _version_of(fields)
                except (KeyError, ValueError):
                    raise faults.error_of(_NO_LISTING, folder) from None
                if key.startswith(prefix) and not key.endswith("/"):
                    listed[key[len(prefix) :]] = version
            token = page.findtext("{*}NextContinuationToken")
            if not token and page.findtext("{*}IsTruncated") != "true":
                return listed
            if not token or token == query.get("continuation-token"):
                raise faults.error_of(_NO_LISTING, folder)
            query["continuation-token"] = token

    def _page(self, query: dict[str, str], *_: Any) -> ElementTree.Element:
        reply = self.curl.get(self.signed(f"?{urlencode(sorted(query.items()), quote_via=quote)}"))
        if reply.status != 200:
            raise reply.refusal()
        try:
            page = ElementTree.fromstring(reply.body)
        except ElementTree.ParseError:
            is_cut = b"<ListBucketResult" in bytes(reply.body[:200])
            raise AttemptError(faults.SHORT if is_cut else _NO_LISTING) from None
        if not page.tag.endswith("ListBucketResult"):
            raise AttemptError(_NO_LISTING)
        return page


def _version_of(fields: dict[str, str]) -> Version:
    meta: dict[str, Any] = {"size": int(fields["Size"]), "e_tag": fields.get("ETag")}
    if not meta["e_tag"]:
        meta["last_modified"] = datetime.datetime.fromisoformat(fields["LastModified"])
    return Version.of(meta)
