"""A build backend that builds the wheel of the project one folder up."""

import contextlib
import os
import shutil
import tomllib

import hatchling.build


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """A `zig` on PATH takes the place of the one from PyPI."""
    with open("../pyproject.toml", "rb") as file:
        required = tomllib.load(file)["build-system"]["requires"]
    return [x for x in required if not (x.startswith("ziglang") and shutil.which("zig"))]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    folder = os.path.abspath(wheel_directory)
    with contextlib.chdir(".."):
        return hatchling.build.build_wheel(folder)
