"""A cluttered Debian, made with real dpkg. Only for a throw-away root."""

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from lab.commands import tree
from lab.throwaway import MARK

BASHRC = """export TOKEN=s3cret
export PATH="/usr/local/cuda-11.8/bin:$HOME/bin:$PATH"
export LD_LIBRARY_PATH="/usr/local/cuda/lib64:$LD_LIBRARY_PATH"
"""


def call(*command):
    assert os.path.exists(MARK), "this changes the system"
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write(files):
    assert os.path.exists(MARK), "this changes the system"
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755)


def build_deb(path, name, version, files=None, depends="", **control_files):
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: stand-in\n"
    control += f"Depends: {depends}\n" if depends else ""
    with tempfile.TemporaryDirectory() as scratch:
        write(
            {f"{scratch}/tree/DEBIAN/{member}": text for member, text in {"control": control, **control_files}.items()}
        )
        write({f"{scratch}/tree{file}": text for file, text in (files or {}).items()})
        call("dpkg-deb", "-Znone", "--build", f"{scratch}/tree", path)
    return control


def install_deb(*description, **more):
    """No repository has it, so it can only come back from a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        build_deb(f"{scratch}/package.deb", *description, **more)
        call("dpkg", "--install", f"{scratch}/package.deb")


def publish(*descriptions):
    """Makes them apt's only source, without updating its lists."""
    write({"/srv/apt/sources.list": "deb [trusted=yes] file:/srv/apt ./\n"})
    entries = []
    for description in descriptions:
        control = build_deb(path := Path(f"/srv/apt/{description[0]}.deb"), *description)
        data = path.read_bytes()
        entries.append(
            f"{control}Filename: ./{path.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        )
    write(
        {
            "/srv/apt/Packages": "\n".join(entries),
            "/etc/apt/apt.conf.d/99-tests-2": 'Dir::Etc::SourceList "/srv/apt/sources.list";',
        }
    )


def toolkit_files(version):
    home = f"/usr/local/cuda-{version.rpartition('.')[0]}"
    return {f"{home}/version.json": f'{{"cuda": {{"version": "{version}"}}}}', f"{home}/bin/nvcc": "#!/bin/sh\n"}


def clutter(home, **scripts):
    """A runfile toolkit and a packaged one, a driver that came with it, and what a wildcard would take too."""
    # Without package lists, apt starts in a fraction of the time.
    write({"/etc/apt/apt.conf.d/99-tests": 'Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "/dev/null";'})
    write(toolkit_files("11.8.0") | {"/usr/local/cuda-11.8/bin/cuda-uninstaller": "", "/usr/local/cuda-notes/todo": ""})
    write({"/etc/ld.so.conf.d/mine.conf": "/opt/lib\n/usr/local/cuda-11.8/lib64\n", f"{home}/.bashrc": BASHRC})
    Path("/usr/local/cuda").symlink_to("cuda-11.8")
    install_deb("nvidia-driver-550", "550.163.01-1")
    install_deb("cuda-keyring", "1.1-1")
    install_deb("cudatext", "1.220-1", {"/usr/bin/cudatext": ""})
    settings = "/etc/ld.so.conf.d/cuda-12-1.conf"
    files = toolkit_files("12.1.1") | {settings: "/usr/local/cuda-12.1/lib64\n"}
    install_deb("cuda-nvcc-12-1", "12.1.105-1", files, conffiles=f"{settings}\n", **scripts)
    install_deb("cuda-12-1", "12.1.1-1", depends="cuda-nvcc-12-1, nvidia-driver-550")
    call("apt-mark", "auto", "nvidia-driver-550", "cuda-nvcc-12-1")
    write({settings: "/usr/local/cuda-12.1/lib64\n# edited\n", "/usr/local/cuda-12.1/samples/mine.cu": "mine"})


def packages():
    rows = call("dpkg-query", "--show", "--showformat=${Package} ${Version} ${db:Status-Status}\n")
    return {row.split()[0]: row.split()[1] for row in rows.splitlines() if re.match(r"(cuda|nvidia).* installed$", row)}


def system_state(home):
    toolkits = {
        path.name: os.readlink(path) if path.is_symlink() else tree(path) for path in Path("/usr/local").glob("*cuda*")
    }
    settings = tree(Path("/etc/ld.so.conf.d")), Path(home, ".bashrc").read_bytes()
    return packages(), call("apt-mark", "showauto"), toolkits, settings
