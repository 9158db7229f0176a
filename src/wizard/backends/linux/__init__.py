"""Linux, read from /sys, /proc and /etc under a root that tests can move."""

import os
import platform
import re
from pathlib import Path

from wizard.backends.base import Backend, DriverFiles
from wizard.backends.linux.context import read_context
from wizard.backends.linux.pci import read_gpus
from wizard.machine import Context, Gpu, Modules, System
from wizard.support.files import peek
from wizard.support.versions import numbers

LIBRARY_FOLDERS = ("usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/current", "usr/lib64", "usr/lib")
TOOLKIT_FOLDERS = ("usr/local/cuda*", "opt/cuda*", "usr/lib/cuda", "opt/nvidia/hpc_sdk/*/*/cuda/*")


class Linux(Backend):
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def system(self) -> System:
        name = re.search(r'^PRETTY_NAME="?([^"\n]+)', peek(self._root / "etc/os-release"), re.MULTILINE)
        return System(
            os="linux", name=name[1] if name else "Linux", kernel=platform.release(), architecture=platform.machine()
        )

    def context(self) -> Context:
        return read_context(self._root, super().context())

    def bus_gpus(self) -> list[Gpu]:
        return read_gpus(self._root)

    def driver_files(self) -> DriverFiles:
        banner = peek(self._root / "proc/driver/nvidia/version")
        modules: Modules | None = ("open" if "Open Kernel" in banner else "proprietary") if banner else None
        versions = [
            match[1]
            for folder in LIBRARY_FOLDERS
            for library in self._root.glob(f"{folder}/libnvidia-ml.so.*")
            if (match := re.search(r"\.so\.(\d+(\.\d+){1,2})$", os.path.realpath(library)))
        ]
        loaded = peek(self._root / "sys/module/nvidia/version") or None
        return DriverFiles(max(versions, key=numbers, default=None), loaded, modules)

    def toolkit_folders(self) -> list[Path]:
        return [folder for pattern in TOOLKIT_FOLDERS for folder in self._root.glob(pattern)]

    def cudnn_header_folders(self) -> list[Path]:
        include = self._root / "usr/include"
        return [include, *include.glob("*-linux-gnu"), self._root / "usr/local/include"]
