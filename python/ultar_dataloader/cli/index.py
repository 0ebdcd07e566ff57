"""The `index` subcommand, which is `ultar-index` under another name."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from ultar_dataloader.cli._command import CommandError

_BINARY = "ultar-index"


def run(arguments: Sequence[str]) -> NoReturn:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), *os.get_exec_path()]
    binary = shutil.which(_BINARY, path=os.pathsep.join(filter(None, folders)))
    if binary is None:
        raise CommandError(f"{_BINARY} is not on PATH; install the ultar-dataloader wheel again")
    os.execv(binary, [_BINARY, *arguments])
