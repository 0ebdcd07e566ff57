"""Write cffi's C glue for ultar.h, and a link to this Python's headers: HEADER FOLDER."""

import re
import sys
import sysconfig
from pathlib import Path

from cffi import FFI


def generate(header: Path, folder: Path) -> None:
    ffi = FFI()
    ffi.cdef(re.sub(r"(?m)^#.*$", "", header.read_text()))
    ffi.cdef('extern "Python" bool is_interrupted(void);')
    ffi.set_source("ultar_dataloader._native", '#include "ultar.h"', compiler_verbose=False)
    ffi.emit_c_code(str(folder / "glue.c"))
    include = folder / "include"
    include.unlink(missing_ok=True)
    include.symlink_to(sysconfig.get_path("include"))


if __name__ == "__main__":
    generate(Path(sys.argv[1]), Path(sys.argv[2]))
