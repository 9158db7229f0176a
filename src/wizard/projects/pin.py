"""What a project should say, whatever its manager."""

from msgspec import Struct

from wizard.support.versions import numbers

_LINUX = "sys_platform == 'linux' and platform_machine == '{}'"
_NOT_LINUX = "sys_platform != 'linux' or platform_machine != '{}'"


class DeclinedError(Exception):
    """The project has a shape that cannot be edited safely. The text says which, as a clause."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy


class Pin(Struct, frozen=True, kw_only=True):
    versions: dict[str, str]
    """torch and the companions that the project uses, each with the release to lock."""
    variant: str
    index: str | None
    """None when the default index serves this build."""
    linux: str | None = None
    """The processor of the Linux machines that take this build."""
    windows: bool = False
    python_from: str | None = None
    python_below: str | None = None
    """The Pythons with a wheel, where the project allows more than those."""

    @property
    def index_name(self) -> str:
        return f"pytorch-{self.variant.replace('.', '')}"

    def first_range(self, name: str) -> str:
        """For a package that the project did not name before."""
        if self.pythons():
            return ""  # its other Pythons need an older release
        return ">=" + ".".join(map(str, numbers(self.versions[name])[:2]))

    def pythons(self) -> list[str]:
        bounds = ((">=", self.python_from), ("<", self.python_below))
        return [f"python_version {operator} '{version}'" for operator, version in bounds if version]

    def marker(self) -> str:
        """Where the build applies. Other machines stay on the default index, or they could not install at all."""
        platforms = _LINUX.format(self.linux) if self.linux else "sys_platform == 'win32'"
        if self.linux and self.windows:
            platforms = f"sys_platform == 'win32' or ({platforms})"
        return " and ".join([*self.pythons(), f"({platforms})"]) if self.pythons() else platforms

    def other_marker(self) -> str:
        platforms = _NOT_LINUX.format(self.linux) if self.linux else "sys_platform != 'win32'"
        if self.linux and self.windows:
            platforms = f"sys_platform != 'win32' and ({platforms})"
        return " or ".join([*self.other_pythons(), f"({platforms})"]) if self.pythons() else platforms

    def other_pythons(self) -> list[str]:
        bounds = (("<", self.python_from), (">=", self.python_below))
        return [f"python_version {operator} '{version}'" for operator, version in bounds if version]
