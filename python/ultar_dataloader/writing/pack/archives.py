"""Unpacks tars and zips into one spool file, from which members can be read in any order."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, Any, Self

from ultar_dataloader.errors import PackError
from ultar_dataloader.util import zstd
from ultar_dataloader.util.ranged import RangedFile
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.writing import names
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.findings import Findings
from ultar_dataloader.writing.pack.input_files import PIECE_BYTES, InputFile, is_litter

SUFFIX = re.compile(rb"(?i)\.(zip|tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst)\Z")
_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OSError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a bad or cut header for the end of the archive, or skips it."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        try:
            member = super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            kind = type(error).__name__
            if kind == "EOFHeaderError":
                tar.has_end_marker = True
            elif kind != "EmptyHeaderError":
                what = (
                    f"at byte {tar.offset} of the tar" if tar.offset else "so it is no tar or zip"
                )
                raise tarfile.ReadError(f"{error}, {what}") from None
            raise
        tar.has_end_marker = False
        return member


class _Spool:
    """Tells a full disk apart from a damaged archive, which raises `OSError` too."""

    def __init__(self, file: IO[bytes]) -> None:
        self.descriptor = file.fileno()
        self.offset = 0
        # Without a name, it takes no room once the process is killed.
        os.unlink(file.name)
        self._file, self._folder = file, os.path.dirname(file.name)

    def write(self, piece: bytes) -> None:
        try:
            self.offset += self._file.write(piece)
            self._file.flush()
        except OSError as error:
            raise PackError(
                f"cannot unpack into {self._folder!r}: {error.strerror}; archives need room there "
                "for twice their content, so make room or pack a few at a time"
            ) from error


def _opened(member: InputFile) -> IO[bytes]:
    """A member of an archive, where it lies in the spool."""

    def read(offset: int, size: int) -> bytes:
        return os.pread(member.spool, size, member.offset + offset)

    return io.BufferedReader(RangedFile(member.size, read))


class Unpacker:
    def __init__(self, spool: IO[bytes], *, zip_encoding: str | None, found: Findings) -> None:
        self._spool = _Spool(spool)
        self._zip_encoding = zip_encoding
        self._found = found

    def unpack(
        self,
        archive: InputFile,
        prefix: bytes,
        members: Iterable[tuple[bytes, bytes]] | None = None,
    ) -> list[InputFile]:
        """Return its files, with `prefix` before their names. All its checksums have passed.

        With `members`, those names and payloads count as its content.
        """
        self._archive, self._prefix = archive, prefix
        if members is not None:
            admitted = ((self._admit(raw), payload) for raw, payload in members)
            return [self._copy(name, io.BytesIO(payload)) for name, payload in admitted if name]
        self._files: dict[bytes, InputFile] = {}
        self._repeats: list[InputFile] = []
        try:
            with open(archive.path, "rb") if archive.spool < 0 else _opened(archive) as file:
                magic = file.read(6)
                file.seek(0)
                if magic[:4] in (b"PK\3\4", b"PK\5\6", b"PK\7\10"):
                    self._unpack_zip(file)
                else:
                    self._unpack_tar(file, magic)
        except _DAMAGE as error:
            raise PackError(
                f"cannot read the archive {quoted(archive.label)}: {error}; nothing was "
                "packed. Fetch it again, unpack it with another tool, or move it out of SRC"
            ) from error
        return [*self._files.values(), *self._repeats]

    def _unpack_tar(self, file: IO[bytes], magic: bytes) -> None:
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(_decompressed(file, magic))
            # Reading past the end marker finds joined tars, and reaches the stream's checksum.
            tar = stack.enter_context(
                tarfile.open(
                    fileobj=stream,
                    mode="r|",
                    tarinfo=_StrictInfo,
                    ignore_zeros=True,
                    encoding="utf-8",
                )
            )
            for info in tar:
                self._add_tar_member(tar, info)
            if not getattr(tar, "has_end_marker", False):
                if not tar.offset:
                    raise EOFError("it is cut short")
                self._found.add(findings.UNENDED, self._archive.path)

    def _add_tar_member(self, tar: tarfile.TarFile, info: tarfile.TarInfo) -> None:
        raw = info.name.encode(errors="surrogateescape")
        if info.isdir() or not (name := self._admit(raw)):
            return
        if info.isreg():
            content = tar.extractfile(info)
            assert content
            file = self._copy(name, content)
        elif info.islnk() or info.issym():
            target = info.linkname.encode(errors="surrogateescape")
            target = posixpath.join(posixpath.dirname(raw), target) if info.issym() else target
            linked = self._files.get(self._prefix + names.normal(posixpath.normpath(target)))
            if linked is None or (info.issym() and info.linkname[:1] == "/"):
                self._note(findings.ARCHIVED_LINK, raw)
                return
            if info.issym():
                self._note(findings.FOLLOWED, raw)
            file = linked._replace(name=name)
        else:
            self._note(findings.SPECIAL, raw)
            return
        if name in self._files:
            self._note(findings.SUPERSEDED, raw)
        self._files[name] = file

    def _unpack_zip(self, file: IO[bytes]) -> None:
        if not zipfile.is_zipfile(file):
            raise EOFError("it is cut short, or no zip")
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                spelled = self._zip_name(info)
                raw = spelled.replace(b"\\", b"/")
                if raw.endswith(b"/") or not (name := self._admit(raw)):
                    continue
                if raw != spelled:
                    self._note(findings.RESPELLED, spelled)
                if info.flag_bits & _ZIP_ENCRYPTED:
                    raise ValueError(f"{quoted(raw)} is encrypted")
                if stat.S_ISLNK(info.external_attr >> 16):
                    self._note(findings.ARCHIVED_LINK, raw)
                    continue
                with archive.open(info) as content:
                    member = self._copy(name, content)
                # Unlike a tar, a zip has no rule for which of two members counts.
                if self._files.setdefault(name, member) is not member:
                    self._repeats.append(member)

    def _zip_name(self, info: zipfile.ZipInfo) -> bytes:
        if info.flag_bits & _ZIP_UTF8:
            return info.orig_filename.encode()
        raw = info.orig_filename.encode("cp437")
        if self._zip_encoding:
            return raw.decode(self._zip_encoding).encode()
        try:
            # macOS and Linux write UTF-8 without saying so.
            return raw.decode().encode()
        except UnicodeDecodeError:
            self._note(findings.GUESSED, info.orig_filename.encode())
            return info.orig_filename.encode()

    def _admit(self, raw: bytes) -> bytes | None:
        plain = names.normal(raw)
        if self._found.excludes(self._prefix + plain):
            return None
        if names.leads_outside(plain):
            self._note(findings.OUTSIDE, raw)
        elif not plain or any(map(is_litter, plain.split(b"/"))):
            self._note(findings.HIDDEN, raw)
        else:
            if raw[:1] == b"/":
                self._note(findings.RESPELLED, raw)
            return self._prefix + plain
        return None

    def _copy(self, name: bytes, content: IO[bytes]) -> InputFile:
        spool, offset = self._spool, self._spool.offset
        shutil.copyfileobj(content, spool, PIECE_BYTES)
        size = spool.offset - offset
        return self._archive._replace(name=name, size=size, spool=spool.descriptor, offset=offset)

    def _note(self, cause: findings.Cause, raw: bytes) -> None:
        self._found.add(cause, self._archive.path + b": " + raw)


def _decompressed(file: IO[bytes], magic: bytes) -> Any:
    """Go by content, since browsers unpack a download without renaming it."""
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if re.match(rb"BZh[1-9](1A|\x17r)", magic):
        return bz2.open(file)
    if magic == b"\xfd7zXZ\0":
        return lzma.open(file)
    return io.BufferedReader(zstd.Reader(file)) if zstd.MAGIC.match(magic) else file
