"""Python interpreters and their installed packages, read from outside: nothing of theirs is imported."""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from wizard.machine import Interpreter
from wizard.support.children import Child
from wizard.support.errors import BadInputError

_SCRIPT = Path(__file__).with_name("describe_python.py")


def describe(path: Path, seconds: float = 30) -> Interpreter:
    deadline = time.monotonic() + seconds
    problem = "it did not answer as Python 3.6 or newer does"
    try:
        with Child([str(path), "-I", "-B", str(_SCRIPT)]) as child:
            while (line := child.read_line(deadline - time.monotonic())) is not None:
                with contextlib.suppress(msgspec.DecodeError):  # a sitecustomize may print too
                    return msgspec.json.decode(line, type=Interpreter)
                if time.monotonic() > deadline:
                    break
    except TimeoutError:
        problem = f"it did not answer in {seconds:g} seconds"
    except OSError as error:
        gone = isinstance(error, FileNotFoundError) and os.path.islink(path)
        problem = "the Python that it links to is gone" if gone else str(error.strerror).lower()
    raise BadInputError(
        f"{path} is not a working Python: {problem}.",
        "Name an interpreter with --python, or a new environment with --venv.",
    )
