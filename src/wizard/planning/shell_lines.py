"""Taking a toolkit's folders out of the lines of a shell's start-up file, and nothing else."""

import re
from collections.abc import Collection, Iterator

_ASSIGNMENT = re.compile(
    r"""(?P<head>\s*(?:export\s+)?(?P<name>\w+)=(?P<quote>["']?))(?P<value>[^"'\s;&|`()\\]*)(?P<tail>(?P=quote)\s*(?:\s#.*)?)"""
)
_FISH = re.compile(
    r"(?P<head>\s*(?:set(?:\s+-\S+)*\s+(?P<name>\w+)|fish_add_path(?:\s+-\S+)*)\s+)(?P<value>[^#;&|()\\]+)"
)
# NVIDIA's guide writes `folder${PATH:+:${PATH}}`, which adds the colon only where PATH is set.
_GUARDED = re.compile(r"(.*?)(\$\{(\w+):\+:\$\{?\3\}?\})")
_LISTS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "MANPATH")


def _pattern(spellings: Collection[str]) -> re.Pattern[str]:
    return re.compile(f"(?:(?<![\\w./-])|(?<=-[IL]))(?:{'|'.join(map(re.escape, spellings))})(?![\\w.-])")


def edit_lines(text: str, folders: Collection[str]) -> Iterator[tuple[str, str | None]]:
    """Each line that names a folder, and what it becomes: None to drop it, or itself if it is too hard to edit."""
    spellings = set(folders)
    for line in text.split("\n"):
        gone = _pattern(spellings)
        if line.lstrip().startswith("#") or not gone.search(line):
            continue
        if match := _ASSIGNMENT.fullmatch(line):
            guarded = _GUARDED.fullmatch(match["value"])
            entries, guard = (guarded[1], guarded[2]) if guarded else (match["value"], "")
            parts, separator, tail = entries.split(":"), ":", guard + match["tail"]
        elif match := _FISH.fullmatch(line):
            parts, separator, tail = match["value"].split(), " ", ""
        else:
            yield line, line
            continue
        name, kept = match["name"], [part for part in parts if not gone.match(part.strip("\"'"))]
        if kept == parts:
            yield line, line
            continue
        itself = {f"${name}", f"${{{name}}}"}
        if set(kept) - itself - {""}:
            yield line, match["head"] + separator.join(kept) + tail
            continue
        if name and name not in _LISTS and not kept:
            spellings |= itself  # such as CUDA_HOME, which later lines build on
        # An indented line may be the only one in its `if`.
        indent = line[: len(line) - len(line.lstrip())]
        yield line, f"{indent}true" if indent else None
