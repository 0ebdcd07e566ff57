"""A web server. It is only ever sent GETs, since a signature holds for one method."""

import errno
from typing import NoReturn
from urllib.parse import quote, unquote

from ultar_dataloader.storage.option_names import basic_login
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.servers.server import Fetched, Server
from ultar_dataloader.storage.urls import SAFE


class Web(Server):
    write_refusal = "a web server cannot be written to; choose a folder or a bucket"

    def look_up(self, url: str, errand: Errand) -> ObjectVersion:
        return self.fetch(url, (0, 1), errand, pinned=None)[1]

    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        request = self.request_for(url)
        return self.client.request(
            url, errand, lambda: self.get_range(request, span, errand, pinned=pinned)
        )

    def list(self, folder: str, errand: Errand) -> NoReturn:
        raise OSError(
            errno.EOPNOTSUPP,
            "a web server cannot list a folder, and this one has no ultar.manifest; give a "
            "pattern such as train-{000..127}.tar or a list, or upload the manifest",
            folder,
        )

    def request_for(self, url: str) -> Request:
        login, query = secret = self.secrets.of(url)
        if self.secrets.are_lost and not any(secret):
            # Without its query, it might even name another object.
            raise OSError(errno.EACCES, self.settings.loss, url)
        address = self.secrets.spelled(url) + (f"?{quote(query, SAFE)}" if query else "")
        if not login:
            return Request(address)
        return Request(address, basic_login(unquote(login) + ("" if ":" in login else ":")))
