"""Describe the machine, and the versions of the tools on it."""

import contextlib
import os
import platform
import re
import sqlite3
from importlib import metadata
from pathlib import Path

from benchmarks.harness.model import MeasurementError, UnavailableError
from benchmarks.harness.processes import find_program, run

PACKAGES = {
    "ratarmount": "ratarmount",
    "ratarmountcore": "ratarmountcore",
    "rapidgzip": "rapidgzip",
    "indexed_gzip": "indexed_gzip",
    "Ultar": "ultar-dataloader",
    "webdataset": "webdataset",
    "wids": "wids",
    "itar": "itar",
    "DALI": "nvidia-dali-cuda120",
    "Energon": "megatron-energon",
    "Mosaic Streaming": "mosaicml-streaming",
    "LitData": "litdata",
    "tokenizers": "tokenizers",
    "TurboLoader": "turboloader",
    "SPDL": "spdl",
    "Pillow": "pillow",
    "PyAV": "av",
    "torchcodec": "torchcodec",
    "decord": "decord",
    "video-reader-rs": "video-reader-rs",
    "soundfile": "soundfile",
    "rocksdict": "rocksdict",
    "obstore": "obstore",
    "numpy": "numpy",
}
PROGRAMS = {
    "GNU tar": ("tar", "--version"),
    "fio": ("fio", "--version"),
    "DVC": ("dvc", "--version"),
    "restic": ("restic", "version"),
}


def describe() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"{memory_bytes / 1e9:.0f} GB of memory, Linux {_version_in(platform.release())}, "
        f"Python {platform.python_version()}"
    )


def versions() -> str:
    """Of the tools that are installed."""
    found = {}
    for name, package in PACKAGES.items():
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(package)
    found["SQLite"] = sqlite3.sqlite_version
    for name, (program, option) in PROGRAMS.items():
        with contextlib.suppress(UnavailableError, MeasurementError):
            command = ["env", "DVC_NO_ANALYTICS=1", find_program(program), option]
            found[name] = _version_in(run(command))
    return ", ".join(f"{name} {version}" for name, version in found.items())


def _version_in(text: str) -> str:
    match = re.search(r"\d+(\.\d+)+", text)
    return match[0] if match else "of an unknown version"
