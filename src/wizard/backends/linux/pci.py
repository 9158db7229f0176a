"""Graphics cards on the PCI bus, which shows them whether or not a driver works."""

import os
import re
from pathlib import Path

from wizard.machine import Gpu, Vendor
from wizard.support.files import peek

_VENDORS: dict[str, Vendor] = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_BRANDS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_DISPLAY_CLASS, _BRIDGE_CLASS = "0x03", "0x068000"


def read_gpus(root: Path) -> list[Gpu]:
    gpus = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor_id, device_id = (peek(device / name).removeprefix("0x") for name in ("vendor", "device"))
        if vendor_id not in _VENDORS or not peek(device / "class").startswith(_DISPLAY_CLASS):
            continue
        vendor = _VENDORS[vendor_id]
        name = _driver_name(root, device.name) or _listed_name(root, vendor_id, device_id)
        memory = peek(device / "mem_info_vram_total")
        gpus.append(
            Gpu(
                name=f"{_BRANDS[vendor]} {name.removeprefix('NVIDIA ') or f'card {vendor_id}:{device_id}'}",
                vendor=vendor,
                memory_mib=int(memory) >> 20 if memory.isdigit() else None,
                display=_drives_display(device),
                pci_address=device.name,
                pci_id=f"{vendor_id}:{device_id}",
                kernel_driver=Path(os.readlink(device / "driver")).name if (device / "driver").is_symlink() else None,
            )
        )
    return gpus


def has_nvswitch(root: Path) -> bool:
    """Cards behind one do nothing without Fabric Manager."""
    devices = root.glob("sys/bus/pci/devices/*")
    return any((peek(device / "vendor"), peek(device / "class")) == ("0x10de", _BRIDGE_CLASS) for device in devices)


def _drives_display(device: Path) -> bool:
    if connectors := list(device.glob("drm/card*/card*/enabled")):
        return any(peek(connector) == "enabled" for connector in connectors)
    return peek(device / "boot_vga") == "1"


def _driver_name(root: Path, address: str) -> str:
    match = re.search(r"^Model:\s*(.+)", peek(root / "proc/driver/nvidia/gpus" / address / "information"))
    return match[1] if match and match[1] != "Unknown" else ""


def _listed_name(root: Path, vendor_id: str, device_id: str) -> str:
    """The marketing name in the system's pci.ids, where `GA102 [GeForce RTX 3090]` gives the part in brackets."""
    table = peek(root / "usr/share/misc/pci.ids") or peek(root / "usr/share/hwdata/pci.ids")
    block = re.split(r"\n[0-9a-f]{4}  ", table.partition(f"\n{vendor_id}  ")[2], maxsplit=1)[0]
    match = re.search(rf"^\t{re.escape(device_id)}  (?:.*\[(.+)\]|(.+))", block, re.MULTILINE)
    return (match[1] or match[2]) if match else ""
