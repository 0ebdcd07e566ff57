"""obstore's extension module, in a copy that works in this process.

obstore runs on one pool of threads, which it starts at its first use and never again. In a process
that was forked after that, as torch's workers are, every call would wait for ever. Such a process
therefore loads the library once more from a copy of its file, and so gets a pool of its own.
"""

import importlib.machinery
import importlib.util
import os
import sys
import threading
from typing import Any

_NAME = "obstore._obstore"

_lock = threading.Lock()
_module: Any = None
_is_inherited = False


def obstore() -> Any:
    global _module
    if _module is not None:
        return _module
    with _lock:
        if _module is None:
            installed = importlib.import_module(_NAME)
            _module = _load_copy(str(installed.__file__)) if _is_inherited else installed
        return _module


def _load_copy(path: str) -> Any:
    import shutil

    # The descriptor stays open, so that a later copy cannot have the same path and be taken for it.
    descriptor = os.memfd_create("obstore")
    with open(path, "rb") as original, open(descriptor, "wb", closefd=False) as copy:
        shutil.copyfileobj(original, copy)
    loader = importlib.machinery.ExtensionFileLoader(_NAME, f"/proc/self/fd/{descriptor}")
    spec = importlib.util.spec_from_file_location(_NAME, loader.path, loader=loader)
    assert spec
    # It registers its submodules under the names of the installed ones.
    installed = {name: x for name, x in sys.modules.copy().items() if name.startswith("obstore.")}
    try:
        module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    finally:
        sys.modules.update(installed)
    return module


def _after_fork() -> None:
    global _lock, _module, _is_inherited
    _lock, _module, _is_inherited = threading.Lock(), None, _NAME in sys.modules


os.register_at_fork(after_in_child=_after_fork)
