"""Root and the user behind it."""

import os
import pwd
from pathlib import Path


def leave_sudo() -> None:
    """Under `sudo gpu-setup`, become the user again, so that their files stay theirs."""
    uid = int(os.environ.get("SUDO_UID") or 0)
    if os.geteuid() != 0 or uid == 0:
        return
    user = pwd.getpwuid(uid)
    os.initgroups(user.pw_name, user.pw_gid)
    os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
    os.setresuid(uid, 0, 0)
    # A copy that only root can read, as in root's home, is root's own.
    if not os.access(Path(__file__), os.R_OK):
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups([])
        return
    os.setresuid(uid, uid, uid)
    os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name, SHELL=user.pw_shell)
