"""Windows: paths and processes. Cards are seen through NVML only."""

import ctypes
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from wizard.backends.base import Backend

CREATE_NEW_PROCESS_GROUP = 0x00000200
CREATE_NO_WINDOW = 0x08000000


class Windows(Backend):
    cuda_library = "nvcuda.dll"
    pip_config_name = "pip.ini"

    def is_root(self) -> bool:
        return bool(ctypes.CDLL("shell32").IsUserAnAdmin())

    def toolkit_folders(self) -> list[Path]:
        programs = Path(os.environ.get("PROGRAMFILES", "C:/Program Files"))
        return list(programs.glob("NVIDIA GPU Computing Toolkit/CUDA/v*"))

    def python_in(self, prefix: Path) -> Path:
        # A full installation and a conda environment keep it at the top; a venv does not.
        return prefix / "python.exe" if (prefix / "python.exe").exists() else prefix / "Scripts" / "python.exe"

    def activate_command(self, prefix: Path) -> str:
        return self.quote_path(prefix / "Scripts" / "activate")

    def quote_path(self, path: Path) -> str:
        return subprocess.list2cmdline([str(path)])

    def system_config_folders(self) -> list[Path]:
        return [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"))]

    def user_config_folder(self) -> Path:
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")

    def global_pip_configs(self) -> list[Path]:
        return [folder / "pip/pip.ini" for folder in self.system_config_folders()]

    def user_pip_configs(self) -> list[Path]:
        return [Path.home() / "pip/pip.ini", self.user_config_folder() / "pip/pip.ini"]

    def start_detached(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], output: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        flags = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW
        return subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, creationflags=flags
        )
