"""A stand-in for the Hugging Face Hub: its API on one server, and the files' bytes on another."""

import contextlib
import hashlib
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from remote_support import FileServer, Proxy, Service, Status, json_status

TOKEN = "hf_of_a_member"
STRANGER = "hf_of_a_stranger"

_PAGE_ENTRIES = 4
_REPOSITORY = r"datasets/([^/]+/[^/]+)"


@dataclass
class Repository:
    access: str = "public"  # Or "private", or "gated".
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)


class Hub:
    """`api` and `cdn` are proxies. The CDN takes only URLs that are signed with `signature`."""

    def __init__(self, folder):
        self.folder, self.repositories, self.signature = folder, {}, "first"

    @contextlib.contextmanager
    def serving(self):
        with (
            Service(self._respond) as api,
            Proxy(api.url) as self.api,
            FileServer(self.folder) as cdn,
            Proxy(cdn.url) as self.cdn,
        ):
            self.cdn.rule = lambda x: None if x.query == f"sig={self.signature}" else Status(403)
            yield self

    def commit(self, name, folder, prefix="", *, branch="main", access="public"):
        """Add the files below a folder to a branch, and return the commit."""
        repository = self.repositories.setdefault(name, Repository(access))
        files = dict(repository.commits.get(repository.branches.get(branch), {}))
        for path in filter(lambda x: x.is_file(), folder.rglob("*")):
            blob = hashlib.sha1(path.read_bytes()).hexdigest()
            (self.folder / blob).write_bytes(path.read_bytes())
            files[f"{prefix}{path.relative_to(folder)}"] = blob
        commit = hashlib.sha1(repr((name, sorted(files.items()))).encode()).hexdigest()
        repository.commits[commit], repository.branches[branch] = files, commit
        return commit

    def resolves(self):
        return [x for x in self.api.log if "/resolve/" in x.path]

    def _respond(self, request):
        address = urlsplit(request.path)
        found = re.fullmatch(
            rf"/(?:api/)?{_REPOSITORY}(?:/(revision|tree|resolve)/([^/]+))?(?:/(.*))?", address.path
        )
        if not found:
            return Status(404)
        name, kind, revision, path = (unquote(x or "") for x in found.groups())
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        repository = self.repositories.get(name)
        if not repository or (repository.access == "private" and token != TOKEN):
            return _error(404 if token else 401, "RepoNotFound")
        if repository.access == "gated" and kind == "resolve" and token != TOKEN:
            return _error(403 if token else 401, "GatedRepo")
        commit = repository.branches.get(revision or "main", revision)
        if (files := repository.commits.get(commit)) is None:
            return _error(404, "RevisionNotFound")
        if kind == "tree":
            return self._tree(files, path, parse_qs(address.query), address.path)
        if kind == "resolve":
            return self._resolve(files, path, commit)
        return json_status({"id": name, "sha": commit})

    def _tree(self, files, folder, query, own_path):
        prefix, entries = folder and f"{folder}/", {}
        for name, blob in sorted(files.items()):
            if not name.startswith(prefix):
                continue
            first, _, rest = name.removeprefix(prefix).partition("/")
            if rest:
                entries[prefix + first] = {"type": "directory", "oid": "0" * 40}
            if not rest or query["recursive"][0].lower() == "true":
                size = (self.folder / blob).stat().st_size
                entries[name] = {"type": "file", "oid": blob, "size": size}
        if not entries:
            return _error(404, "EntryNotFound")
        start = int(query.get("cursor", [0])[0])
        stop = start + _PAGE_ENTRIES
        later = f"{self.api.url}{own_path}?recursive={query['recursive'][0]}&cursor={stop}"
        link = {"Link": f'<{later}>; rel="next"'} if stop < len(entries) else {}
        page = [{"path": name, **entry} for name, entry in entries.items()][start:stop]
        return json_status(page, headers=link)

    def _resolve(self, files, path, commit):
        if not (blob := files.get(path)):
            return _error(404, "EntryNotFound")
        content, headers = (self.folder / blob).read_bytes(), {"X-Repo-Commit": commit}
        if not path.endswith(".tar"):
            return Status(200, headers | {"ETag": f'"{blob}"'}, content)
        headers |= {"X-Linked-Etag": f'"{blob}"', "X-Linked-Size": len(content)}
        # Older releases of huggingface_hub tell hosts apart by their names alone.
        cdn = self.cdn.url.replace("127.0.0.1", "localhost")
        return Status(302, headers | {"Location": f"{cdn}/{blob}?sig={self.signature}"})


def _error(status, code):
    return json_status({"error": code}, status, {"X-Error-Code": code})
