"""The NVIDIA drivers that apt can install, as Ubuntu, Debian and NVIDIA's repository each name them."""

import re
from collections.abc import Iterable, Iterator, Mapping

from wizard.machine.system import DriverOffer, SystemPackage

SEARCH_PREFIXES = ("nvidia-", "linux-modules-nvidia-", "linux-headers-", "libcuda1")
_BRANCH_PACKAGE = re.compile(r"nvidia-driver-(\d{3})(-server)?(-open)?")
_KERNEL_PACKAGES = {"nvidia-kernel-dkms": False, "nvidia-open-kernel-dkms": True, "nvidia-kernel-open-dkms": True}
_TOOLS = ("nvidia-smi", "libcuda1", "nvidia-driver-cuda")


def track_of(kernel: str, installed: Iterable[str]) -> str:
    """The end of the metapackages' names that follow this kernel: generic, generic-hwe-22.04, aws or amd64."""
    flavour = re.sub(r"^[\d.]+(-\d+|\+\w+)-", "", kernel)
    tracks = (re.fullmatch(rf"linux-image-({re.escape(flavour)}-(hwe|lts|edge|\d).*)", name) for name in installed)
    return max((match[1] for match in tracks if match), default=flavour)


def is_of_interest(name: str, kernel: str, track: str) -> bool:
    if name.startswith("linux-"):
        stem = name.removesuffix(f"-{kernel}" if kernel in name else f"-{track}")
        return stem != name and "." not in stem
    return (
        bool(_BRANCH_PACKAGE.fullmatch(name))
        or name in ("nvidia-driver", *_KERNEL_PACKAGES, *_TOOLS)
        or "fabricmanager" in name
    )


def offers_among(available: Mapping[str, SystemPackage], kernel: str, track: str) -> Iterator[DriverOffer]:
    def those_available(*names: str) -> tuple[str, ...]:
        return tuple(name for name in names if name in available)

    def for_kernels(stem: str) -> tuple[str, ...]:
        """For the running kernel, and the metapackage that follows later ones."""
        return those_available(f"{stem}-{kernel}", f"{stem}-{track}") if f"{stem}-{kernel}" in available else ()

    def fabric_manager(version: str) -> str | None:
        names = those_available(f"nvidia-fabricmanager-{version.partition('.')[0]}", "nvidia-fabricmanager")
        return next((name for name in names if available[name].upstream == version), None)

    headers, driver = for_kernels("linux-headers"), available.get("nvidia-driver")
    for name, package in available.items():
        # A name whose version is of another branch is only a step to that one.
        if (match := _BRANCH_PACKAGE.fullmatch(name)) and package.upstream.startswith(match[1]):
            signed = for_kernels(name.replace("nvidia-driver", "linux-modules-nvidia"))
            if signed or headers:
                yield DriverOffer(
                    package.upstream,
                    bool(match[3]),
                    (*(signed or headers), name),
                    bool(signed),
                    fabric_manager(package.upstream),
                )
        elif name in _KERNEL_PACKAGES and headers and driver and driver.upstream == package.upstream:
            packages = (*headers, name, driver.name, *those_available(*_TOOLS))
            yield DriverOffer(driver.upstream, _KERNEL_PACKAGES[name], packages, False, fabric_manager(driver.upstream))
