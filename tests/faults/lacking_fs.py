"""Serves a folder through FUSE, without some of what a POSIX file system can do.

python lacking_fs.py FOLDER MOUNT LACK...
"""

import errno
import os
import sys

import mfusepy


class Lacking(mfusepy.Operations):
    use_ns = True

    def __init__(self, folder, lacks):
        self._folder, self._lacks = folder, lacks

    def _refuse(self, name, code):
        if name in self._lacks:
            raise mfusepy.FuseOSError(code)

    def getattr(self, path, fh=None):
        status = os.lstat(self._folder + path) if fh is None else os.fstat(fh)
        found = {f"st_{x}": getattr(status, f"st_{x}") for x in ("mode", "nlink", "size", "ino")}
        return found | {"st_mtime": status.st_mtime_ns}

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self._folder + path)]

    def open(self, path, flags):
        return os.open(self._folder + path, flags & ~os.O_DIRECT)

    def create(self, path, mode, flags=None):
        with open(self._folder + ".created", "a") as log:
            print(path, file=log)
        return os.open(self._folder + path, os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, fh):
        if os.path.exists(self._folder + path + ".failing"):
            raise mfusepy.FuseOSError(errno.EIO)
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(self._folder + path, length)

    def release(self, path, fh):
        os.close(fh)

    def mkdir(self, path, mode):
        os.mkdir(self._folder + path, mode)

    def rmdir(self, path):
        os.rmdir(self._folder + path)

    def unlink(self, path):
        os.unlink(self._folder + path)

    def chmod(self, path, mode):
        os.chmod(self._folder + path, mode)

    def rename(self, old, new):
        self._refuse("rename", errno.ENOSYS)
        os.rename(self._folder + old, self._folder + new)

    def link(self, target, source):
        self._refuse("link", errno.EPERM)
        os.link(self._folder + source, self._folder + target)


if __name__ == "__main__":
    folder, mount, *lacks = sys.argv[1:]
    mfusepy.FUSE(Lacking(folder, lacks), mount, foreground=True, nothreads=True)
