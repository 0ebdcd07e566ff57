"""Hatchling's hook: compile the binary and the extension with Zig, and put them in the wheel."""

import importlib.util
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ZigHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise RuntimeError("Ultar runs only on Linux")
        is_musl = "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")
        zig = [sys.executable, "-m", "ziglang"] if importlib.util.find_spec("ziglang") else ["zig"]
        subprocess.run(
            [
                *(*zig, "build", "install", "python-bindings"),
                "-Doptimize=ReleaseSafe",
                f"-Dpython={sys.executable}",
                f"-Dpython-abi={'musl' if is_musl else 'gnu'}",
            ],
            cwd=self.root,
            # Otherwise Zig first optimizes its own build runner, which takes as long as the rest.
            env={"ZIG_DEBUG_CMD": "1", **os.environ},
            check=True,
        )
        built = Path(self.root, "zig-out")
        libc = "musllinux_1_2" if is_musl else "manylinux_2_17"
        build_data["tag"] = f"cp311-abi3-{libc}_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(built / "bin/ultar-index"): "ultar-index"}
        extension = built / "lib/_native.abi3.so"
        if version == "editable":
            link = Path(self.root, "python/ultar_dataloader", extension.name)
            link.unlink(missing_ok=True)
            link.symlink_to(extension)
        else:
            build_data["force_include"][str(extension)] = f"ultar_dataloader/{extension.name}"
