"""What S3 and GCS share: the calls that list a folder, and that send an object in parts."""

import contextlib
import datetime
import io
from collections.abc import Iterable, Mapping
from urllib.parse import unquote_plus

from msgspec import Struct

from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.faults import AttemptError
from ultar_dataloader.storage.remote.object_version import ObjectVersion
from ultar_dataloader.storage.remote.servers.bucket import Bucket, Call, Upload, key_of, xml_body
from ultar_dataloader.storage.urls import UrlParts


class _Entry(Struct, rename="pascal"):
    key: str
    size: int
    e_tag: str | None = None
    last_modified: datetime.datetime | None = None


class _ListBucketResult(Struct, rename="pascal"):
    contents: list[_Entry] = []
    encoding_type: str | None = None
    is_truncated: bool = False
    next_continuation_token: str | None = None


class _InitiateMultipartUploadResult(Struct, rename="pascal"):
    upload_id: str


class _CompleteMultipartUploadResult(Struct, rename="pascal"):
    e_tag: str | None = None


class XmlBucket(Bucket):
    def list_page(
        self, folder: str, errand: Errand, token: str | None
    ) -> tuple[Iterable[tuple[str, ObjectVersion]], str | None]:
        query = {"encoding-type": "url", "list-type": "2", "prefix": UrlParts.of(folder).path}
        if token:
            query["continuation-token"] = token
        page = self.document(folder, errand, Call("GET", query=query), _ListBucketResult)
        decoded = unquote_plus if page.encoding_type == "url" else str
        entries = (
            (decoded(x.key), ObjectVersion.of(x.size, x.e_tag, x.last_modified))
            for x in page.contents
        )
        return entries, page.next_continuation_token or ("" if page.is_truncated else None)

    def start_upload(self, url: str, errand: Errand, condition: Mapping[str, str]) -> Upload:
        key = key_of(url)
        start = Call("POST", key, {"uploads": ""}, body=io.BytesIO())
        own = {
            "uploadId": self.document(url, errand, start, _InitiateMultipartUploadResult).upload_id
        }

        def put_part(number: int, part: bytes) -> str:
            call = Call("PUT", key, own | {"partNumber": str(number)}, body=io.BytesIO(part))
            return self.send(url, errand, call).headers.get("etag", "")

        def finish(tags: list[str]) -> str | None:
            parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
            body = xml_body({"CompleteMultipartUpload": {"Part": parts}})
            call = Call("POST", key, own, condition, body)
            return self.document(url, errand, call, _CompleteMultipartUploadResult).e_tag

        def abandon() -> None:
            # The parts would be kept, and charged for.
            with contextlib.suppress(AttemptError):
                self.attempt(Call("DELETE", key, own))

        return Upload(put_part, finish, abandon)
