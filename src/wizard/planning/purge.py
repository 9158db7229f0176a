"""The packages of an old or conflicting PyTorch, and which of them are safe to tick for the user."""

from msgspec import Struct

from wizard.machine import Package, Target
from wizard.machine.stack import COMPANIONS, in_stack, library_of, needed_by
from wizard.sources import Resolution


class Leftover(Struct, frozen=True):
    package: Package
    reason: str
    ticked: bool
    required: bool = False
    """The install cannot go on with it in place."""


def find_leftovers(target: Target, resolution: Resolution) -> tuple[Leftover, ...]:
    incoming = {wheel.name: wheel.version for wheel in resolution.wheels}
    stack = [package for package in target.packages if in_stack(package.name) and package.removable]
    libraries = set(map(library_of, incoming.keys() | ({package.name for package in stack} - resolution.unneeded)))
    # What the old torch needed does not count: it is leaving.
    staying = [package for package in target.packages if package.name != "torch"]
    users = {
        name: package.name
        for package in staying
        if not in_stack(package.name)
        for name in needed_by([package.name], staying, target.python)
    }

    def judge(package: Package) -> Leftover | None:
        name = package.name
        if name in incoming:
            return Leftover(package, "damaged" if package.damaged else "replaced", ticked=True, required=True)
        if name not in resolution.unneeded:
            return None
        if name in COMPANIONS:
            return Leftover(package, "made for another torch", ticked=True)
        if name in users:
            return Leftover(package, f"{users[name]} needs it", ticked=False)
        if library_of(name) in libraries:
            return Leftover(package, "for another CUDA", ticked=True)
        return Leftover(package, "unused", ticked=False)

    leftovers = filter(None, map(judge, stack))
    return tuple(sorted(leftovers, key=lambda each: (not each.required, not each.ticked, -(each.package.bytes or 0))))
