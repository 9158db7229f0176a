import os
import subprocess

import pytest
from lab.commands import COMMAND, gpu_setup, installed


@pytest.mark.slow
def test_a_real_cuda_build_installs_and_a_driver_that_runs_no_kernel_is_no_pass(rtx_3090, outside, folder, monkeypatch):
    """Downloads about 3 GB."""
    monkeypatch.setenv("LAB_DRIVER", "620.70.06")
    lab = {name: value for name, value in os.environ.items() if name.startswith(("LAB_", "LD_", "HOME"))}
    subprocess.run([*COMMAND, "install", "--yes", "--no-verify", "--venv=.venv"], env=outside | lab, check=True)
    assert any(name.startswith("nvidia-cudnn") for name in installed(folder / ".venv"))
    answer = gpu_setup("verify", "--json", code=1).json
    assert answer["error"]["message"].startswith("No kernel ran on the GPU")
    assert [test["status"] for test in answer["tests"] if test["device"] == "cpu"] == ["passed"] * 3
    gpu_setup("undo", "--yes")
    gpu_setup("clean", "--yes")
    assert not (folder / ".venv").exists()
