"""What is installed outside Python environments, and changes to the system's packages."""

import re
from typing import Literal

from msgspec import Struct

from wizard.support.versions import numbers

Kind = Literal["cuda", "cudnn", "driver", "torch"]
Origin = Literal["deb", "rpm", "runfile", "folder", "conda", "pip"]

_TOOLKIT_PART = re.compile(
    r"(cuda(?!-compat|-repo|-drivers)(-[a-z0-9]+)*?|cccl|gds-tools"
    r"|lib(cublas|cufft|cufile|cuobjclient|curand|cusolver|cusparse|npp|nvfatbin|nvjitlink|nvjpeg|nvptxcompiler|nvvm)"
    r"(-devel|-dev)?)-(?P<major>\d{1,2})-(?P<minor>\d)(-config-common)?"
)
_DISTRIBUTION_TOOLKIT = re.compile(r"nvidia-cuda-(toolkit(-doc|-gcc)?|dev|gdb)|nvidia-(visual-)?profiler")
_CUDNN = re.compile(r"nvidia-cudnn|(lib)?cudnn\d*(-(devel|dev|doc|samples|static|headers|jit|cuda|\d+))*")
_DRIVER_NAME = re.compile(r".*nvidia.*|libcuda1|libcudadebugger1|libnv(cuvid|optix)1|cuda-drivers.*")
_DRIVER_MODULES = re.compile(r"linux-(modules|objects)-nvidia-\d{3}.*")
_VITAL = {
    "the kernel": r"linux-(image|generic|modules-(extra-)?\d|firmware|base|nvidia|aws|azure|gcp|oem|virtual).*"
    r"|kernel(-core|-modules.*)?|grub.*|shim.*|initramfs-tools.*|dracut|systemd|udev|sudo|apt|dpkg|dnf|rpm",
    "the network": r"network-?manager.*|netplan.*|ifupdown|iproute2?|openssh-server|systemd-(networkd|resolved)"
    r"|wpa_?supplicant|isc-dhcp-client|dhcpcd.*|firmware-(?!nvidia).*|cloud-init",
    "the desktop": r"(.*-)?desktop(-minimal)?|gnome-(shell|session|core)|gdm3?|sddm|lightdm|plasma-workspace|xorg"
    r"|xserver-xorg(-core)?|xorg-x11-server-xorg|xwayland",
}


class SystemPackage(Struct, frozen=True):
    name: str
    version: str
    bytes: int | None = None

    @property
    def upstream(self) -> str:
        """Without the epoch and the packager's revision."""
        return ".".join(re.findall(r"\d+", re.split(r"[^\d.]", self.version.rpartition(":")[2])[0]))


class Transaction(Struct, frozen=True):
    """The whole of what a package manager says that it would do."""

    install: tuple[SystemPackage, ...] = ()
    remove: tuple[SystemPackage, ...] = ()


class DriverOffer(Struct, frozen=True):
    version: str
    open_modules: bool
    packages: tuple[str, ...]
    signed: bool
    """Its modules come built and signed, so they load under Secure Boot."""
    fabric_manager: str | None = None


class Removable(Struct, frozen=True, kw_only=True):
    kind: Kind
    version: str | None
    origin: Origin
    bytes: int | None = None
    packages: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    used_by: tuple[str, ...] = ()
    by_hand: str | None = None
    """How to remove one that the wizard leaves to its own tool."""

    @property
    def label(self) -> str:
        name = {"cuda": "CUDA toolkit", "cudnn": "cuDNN", "driver": "NVIDIA driver", "torch": "PyTorch"}[self.kind]
        return f"{name} {self.version or 'of unknown version'}"

    @property
    def key(self) -> str:
        return " ".join([self.kind, *(self.paths or self.packages)[:1]])


def classify(package: SystemPackage) -> tuple[Kind, str] | None:
    """What a package is part of, and that thing's version. Whole names are matched: `cudatext` is an editor."""
    name, parts = package.name.partition(":")[0], package.upstream.split(".")
    if match := _TOOLKIT_PART.fullmatch(name):
        return "cuda", f"{match['major']}.{match['minor']}"
    if _DISTRIBUTION_TOOLKIT.fullmatch(name):
        return "cuda", ".".join(parts[:2])
    if _CUDNN.fullmatch(name):
        return "cudnn", ".".join(parts[:3])
    # Only the driver has versions in the hundreds, which tells it from the container toolkit and from kernels.
    if _DRIVER_MODULES.fullmatch(name) or (
        _DRIVER_NAME.fullmatch(name) and (300,) <= numbers(package.upstream) < (2000,)
    ):
        return "driver", ""
    return None


def is_driver(package: SystemPackage) -> bool:
    return classify(package) == ("driver", "")


def vital_role(package: SystemPackage) -> str | None:
    name = package.name.partition(":")[0].lower()
    return next((role for role, names in _VITAL.items() if re.fullmatch(names, name)), None)
