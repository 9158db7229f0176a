"""Linux, read from /sys, /proc and /etc under a root that tests can move."""

import os
import platform
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from wizard.backends.base import Backend, DriverFiles
from wizard.backends.linux import boot
from wizard.backends.linux.apt import Apt
from wizard.backends.linux.context import read_context
from wizard.backends.linux.pci import has_nvswitch, read_gpus
from wizard.backends.linux.users import leave_sudo
from wizard.backends.packages import PackageManager
from wizard.machine import Context, Gpu, Modules, System
from wizard.support.files import peek
from wizard.support.versions import numbers

LIBRARY_FOLDERS = ("usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/current", "usr/lib64", "usr/lib")
TOOLKIT_FOLDERS = ("usr/local/cuda*", "opt/cuda*", "usr/lib/cuda", "opt/nvidia/hpc_sdk/*/*/cuda/*")
_OTHER_OWNERS = (("rpm", "--query", "--queryformat=%{NAME}\n", "--file"), ("pacman", "--query", "--quiet", "--owns"))


class Linux(Backend):
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._apt = Apt()

    def system(self) -> System:
        name = re.search(r'^PRETTY_NAME="?([^"\n]+)', peek(self._root / "etc/os-release"), re.MULTILINE)
        return System(
            os="linux", name=name[1] if name else "Linux", kernel=platform.release(), architecture=platform.machine()
        )

    def context(self) -> Context:
        return read_context(self._root, super().context())

    def leave_sudo(self) -> None:
        leave_sudo()

    def package_manager(self) -> PackageManager | None:
        return self._apt if (self._root / "usr/bin/apt-get").exists() else None

    def owners(self, path: Path) -> list[str]:
        manager = self.package_manager()
        owners = manager.owners(path) if manager else []
        for program, *question in _OTHER_OWNERS:
            if found := shutil.which(program, path=os.defpath):
                answer = subprocess.run([found, *question, path], capture_output=True, text=True, check=False)
                owners += [] if answer.returncode else answer.stdout.split()
        return owners

    def secure_boot(self) -> bool:
        return boot.secure_boot(self._root)

    def has_nvswitch(self) -> bool:
        return has_nvswitch(self._root)

    def boot_id(self) -> str:
        return peek(self._root / "proc/sys/kernel/random/boot_id")

    def boot_problem(self) -> str | None:
        return boot.boot_problem(self._root, platform.release())

    def driver_uninstaller(self) -> Path | None:
        return path if (path := self._root / "usr/bin/nvidia-uninstall").exists() else None

    def toolkit_links(self) -> list[Path]:
        return sorted(folder for folder in self.toolkit_folders() if folder.is_symlink())

    def loaded_files(self) -> dict[str, set[str]]:
        loaded = defaultdict(set)
        for process in self._root.glob("proc/[0-9]*"):
            # The wizard's own monitor does not count.
            if "wizard.nvml" not in peek(process / "cmdline"):
                for file in re.findall(r" (/.*(?:cuda|cudnn).*)", peek(process / "maps")):
                    loaded[file].add(peek(process / "comm"))
        return loaded

    def library_lists(self) -> list[Path]:
        return [self._root / "etc/ld.so.conf", *sorted(self._root.glob("etc/ld.so.conf.d/*.conf"))]

    def display_settings(self) -> list[Path]:
        patterns = ("X11/xorg.conf", "X11/xorg.conf.d/*.conf", "modprobe.d/*.conf")
        # A link leads to a package's file, which leaves with it.
        files = (path for pattern in patterns for path in self._root.glob(f"etc/{pattern}") if not path.is_symlink())
        return [path for path in files if re.search("nvidia|nouveau", peek(path)) and not self.owners(path)]

    def refresh_libraries(self) -> None:
        subprocess.run(["/sbin/ldconfig"], capture_output=True, check=False)

    def shell_files(self) -> list[Path]:
        shared = (self._root / "etc" / name for name in ("environment", "profile", "bash.bashrc", "bashrc"))
        return [*super().shell_files(), *shared, *sorted(self._root.glob("etc/profile.d/*.sh"))]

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
        shared = (folder for pattern in TOOLKIT_FOLDERS for folder in self._root.glob(pattern))
        return [*shared, *Path.home().glob(".local/cuda-*")]

    def cudnn_header_folders(self) -> list[Path]:
        include = self._root / "usr/include"
        return [include, *include.glob("*-linux-gnu"), self._root / "usr/local/include"]
