"""Which driver is installed, and when a reboot is safe."""

import os
from pathlib import Path

import pytest
from lab import debian
from lab.commands import gpu_setup
from lab.machines import machine
from msgspec.structs import replace

from wizard import cli
from wizard.backends.linux import Linux
from wizard.backends.linux.apt_drivers import is_of_interest, offers_among, track_of
from wizard.backends.linux.boot import boot_problem
from wizard.catalog import load_catalog
from wizard.choose import decide
from wizard.choose.driver import pick_driver, wants_driver
from wizard.machine import Context, Gpu
from wizard.machine.system import SystemPackage
from wizard.wishes import Wishes

KERNEL = "6.8.0-51-generic"
UBUNTU = {
    "linux-headers-generic": "6.8.0-51.52",
    f"linux-headers-{KERNEL}": "6.8.0-51.52",
    "linux-headers-6.8.0-49-generic": "6.8.0-49.49",
    "nvidia-driver-550": "580.95.05-0ubuntu1",
    "nvidia-driver-570": "570.195.03-0ubuntu1",
    "nvidia-driver-580": "580.95.05-0ubuntu1",
    "nvidia-driver-580-open": "580.95.05-0ubuntu1",
    "nvidia-driver-590-open": "590.48.01-0ubuntu1",
    "nvidia-driver-570-server": "570.172.08-0ubuntu1",
    "nvidia-fabricmanager-570": "570.172.08-0ubuntu1",
    "linux-modules-nvidia-580-open-generic": "6.8.0-51.52",
    f"linux-modules-nvidia-580-open-{KERNEL}": "6.8.0-51.52",
}
SIGNED = (f"linux-modules-nvidia-580-open-{KERNEL}", "linux-modules-nvidia-580-open-generic", "nvidia-driver-580-open")
HEADERS = (f"linux-headers-{KERNEL}", "linux-headers-generic")


def picked(subject, packages=UBUNTU, installed=()):
    track = track_of(KERNEL, installed)
    available = {
        name: SystemPackage(name, version) for name, version in packages.items() if is_of_interest(name, KERNEL, track)
    }
    return pick_driver(subject, offers_among(available, KERNEL, track), load_catalog())


@pytest.mark.parametrize(
    ("cards", "facts", "packages"),
    [
        (["RTX 5090"], {}, SIGNED),
        (["RTX 3090"], {"secure_boot": True}, SIGNED),
        (["GTX 1080 Ti", "RTX 3090"], {}, (*HEADERS, "nvidia-driver-580")),
        (["GTX 1080 Ti"], {"secure_boot": True}, None),
        (["V100"], {"nvswitch": True}, (*HEADERS, "nvidia-driver-570-server")),
        (["K80"], {}, None),
    ],
)
def test_the_driver_covers_every_card_and_is_signed_where_it_must_be(cards, facts, packages):
    offer = picked(machine(*cards, driver=None, **facts))
    assert (offer and offer.packages) == packages


def test_a_hardware_enablement_kernel_gets_its_own_metapackage():
    available = UBUNTU | {"linux-modules-nvidia-580-open-generic-hwe-22.04": "6.8.0-51.52"}
    offer = picked(
        machine("RTX 5090", driver=None), available, [f"linux-image-{KERNEL}", "linux-image-generic-hwe-22.04"]
    )
    assert offer.packages[1] == "linux-modules-nvidia-580-open-generic-hwe-22.04"


def test_the_build_is_chosen_for_the_driver_that_can_be_had():
    subject = machine("RTX 3090", driver=None)
    only_535 = dict.fromkeys([*HEADERS, "nvidia-driver", "nvidia-kernel-dkms", "libcuda1"], "535.309.01-1")
    found = decide(replace(subject, driver_offer=picked(subject, only_535)), Wishes(), load_catalog())
    assert (found.recommended.variant, found.driver_change.branch) == ("cu126", 535)
    assert picked(machine("RTX 5090", driver=None), only_535) is None


@pytest.mark.parametrize("where", [{"wsl": True}, {"container": True}, {"slurm": "login"}])
def test_never_a_driver_where_it_belongs_to_another(where):
    assert wants_driver(machine("T4", driver=None), Wishes())
    assert not wants_driver(machine("T4", driver=None, context=Context(**where)), Wishes())


@pytest.mark.parametrize(
    ("modules", "problem"),
    [
        (["igb.ko.zst", "nvidia.ko"], None),
        (["nvidia.ko"], "no module igb for the network card eth0"),
        (["igb.ko"], "no NVIDIA module"),
    ],
)
def test_the_next_kernel_must_have_the_network_and_the_gpu(tmp_path, modules, problem):
    files = [
        "boot/vmlinuz-6.8.0-9",
        "boot/vmlinuz-6.8.0-51",
        "lib/modules/6.8.0-9/igb.ko",
        "sys/class/net/eth0/device/driver/x",
    ]
    for name in (*files, *(f"lib/modules/6.8.0-51/kernel/{module}" for module in modules)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sys/class/net/eth0/device/driver/module").symlink_to("../../module/igb")
    found = boot_problem(tmp_path, "6.8.0-9")
    assert problem in found if problem else found is None


def offer_a_driver(home, monkeypatch, with_module):
    """A card on the bus, and an apt repository with stand-ins for Debian's packages."""
    kernel = os.uname().release
    module = {f"/lib/modules/{kernel}/updates/nvidia-current.ko": ""} if with_module else {}
    debian.clutter(home)
    debian.call("dpkg", "--purge", "cuda-12-1", "nvidia-driver-550")
    debian.call("rm", "-rf", "/boot")
    debian.install_deb("libhelper", "1", {"/usr/lib/helper": "old"})
    # One that is running after the reboot, or a newer one that has no module.
    image = f"linux-image-{kernel if with_module else '99'}"
    debian.publish(
        ("nvidia-driver", "535.309.01-1", {}, f"nvidia-kernel-dkms, libhelper (>= 2), {image}"),
        (image, "1", {image.replace("linux-image", "/boot/vmlinuz"): ""}, ""),
        ("nvidia-kernel-dkms", "535.309.01-1", module, ""),
        (f"linux-headers-{kernel.replace('_', '-')}", "1", {}, ""),
        ("libhelper", "2", {"/usr/lib/helper": "new"}, ""),
    )
    monkeypatch.delenv("GPU_SETUP_NO_DRIVER")
    Path("/srv/apt/sources.list").write_text("deb [trusted=yes] file:/srv/apt ./\ndeb [trusted=yes] file:/dead ./\n")
    card = Gpu(name="NVIDIA card", vendor="nvidia", pci_id="10de:2204", pci_address="0000:01:00.0")
    monkeypatch.setattr(Linux, "bus_gpus", lambda self: [card])
    monkeypatch.setattr(Linux, "context", lambda self: Context(root=True))
    monkeypatch.setattr("wizard.probe.read_driver", lambda *_: None)


@pytest.mark.throwaway
def test_a_driver_is_installed_waits_for_the_reboot_and_can_be_undone(home, index, monkeypatch, capsys):
    offer_a_driver(home, monkeypatch, with_module=True)
    before = debian.system_state(home)
    assert cli.run(["install", "--yes", "--hold", index]) == 4
    assert "gpu-setup resume" in capsys.readouterr().err
    assert debian.call("apt-mark", "showhold").split() == ["nvidia-driver", "nvidia-kernel-dkms"]
    assert gpu_setup("resume", "--json", code=4).json["run"]["state"] == "waiting"
    next(home.glob(".local/state/gpu-setup/runs/*/quarantine/boot")).write_text("an earlier boot")
    assert gpu_setup("resume", "--json").json["run"]["state"] == "done"
    gpu_setup("purge", "--driver", "--yes")
    gpu_setup("undo", "--yes")
    assert "nvidia-driver" in debian.call("apt-mark", "showhold")
    gpu_setup("undo", "--yes")
    assert Path(f"/boot/vmlinuz-{os.uname().release}").exists()
    debian.call("dpkg", "--purge", f"linux-image-{os.uname().release}")
    assert (debian.system_state(home), Path("/usr/lib/helper").read_text()) == (before, "old")


@pytest.mark.throwaway
def test_a_driver_whose_module_was_not_built_is_taken_out_again(home, index, monkeypatch, capsys):
    offer_a_driver(home, monkeypatch, with_module=False)
    before = debian.system_state(home)
    assert cli.run(["install", "--yes", index]) == 1
    assert "no NVIDIA module was built" in capsys.readouterr().err
    assert (debian.system_state(home), list(Path("/boot").glob("*"))) == (before, [])
