"""What the next boot will find."""

import os
import re
from pathlib import Path

from wizard.support.files import peek

_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def secure_boot(root: Path) -> bool:
    return peek(root / _SECURE_BOOT).endswith("\x01")


def next_kernel(root: Path, running: str) -> str:
    """The boot loader takes the newest."""
    installed = [path.name.removeprefix("vmlinuz-") for path in root.glob("boot/vmlinuz-*")]
    return max(installed, key=lambda name: [int(part) for part in re.findall(r"\d+", name)], default=running)


def boot_problem(root: Path, running: str) -> str | None:
    """Why a reboot would leave the machine without its network or its GPU."""
    kernel = next_kernel(root, running)
    folder = root / "lib/modules" / kernel
    files = [*(path.name for path in folder.rglob("*.ko*")), *peek(folder / "modules.builtin").split()]
    modules = {Path(file).name.partition(".ko")[0].replace("-", "_") for file in files}
    for link in (driver / "module" for driver in root.glob("sys/class/net/*/device/driver")):
        if link.is_symlink() and (name := Path(os.readlink(link)).name) not in modules:
            return f"the next kernel, {kernel}, has no module {name} for the network card {link.parents[2].name}"
    if not modules & {"nvidia", "nvidia_current", "nvidia_current_open"}:
        return f"no NVIDIA module was built for the next kernel, {kernel}"
    return None
