"""Where the wizard keeps its own files. None of them is in the user's project."""

import os
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    """Journals, logs and quarantine: what `undo` needs."""
    return Path(os.environ.get("GPU_SETUP_STATE") or platformdirs.user_state_dir("gpu-setup", False)).absolute()


def cache_folder() -> Path:
    """What can be fetched again."""
    return Path(os.environ.get("GPU_SETUP_CACHE") or platformdirs.user_cache_dir("gpu-setup", False)).absolute()


def downloads_folder() -> Path:
    return cache_folder() / "downloads"
