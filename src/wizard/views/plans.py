"""The Purge, Install and Project steps: what will be done."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from wizard.actions import AnyAction
from wizard.flow import Flow, Step
from wizard.planning.purge import Leftover
from wizard.support.text import short_path, size
from wizard.views import BAD, FAINT, GOOD, STRONG, error_view, grid, line, notes_view, paragraphs

_UNDO = {"exact": "", "best-effort": " (undone as far as possible)", "none": " (cannot be undone)"}
_DIFF_STYLES = {"+": GOOD, "-": BAD}


def purge_heading(flow: Flow) -> RenderableType:
    where = short_path(flow.machine.target.prefix)
    if not flow.found.leftovers:
        return paragraphs(
            line("Nothing to remove", STRONG), line(f"No old or conflicting PyTorch packages are in {where}.")
        )
    freed = sum(each.package.bytes or 0 for each in flow.found.leftovers if each.package.name in flow.found.ticked)
    return paragraphs(
        line(f"Old packages in {where}", STRONG),
        line(
            f"The ticked ones ({size(freed)}) go to quarantine once the new ones are downloaded. Undo brings them back."
        ),
    )


def leftover_line(leftover: Leftover, ticked: bool) -> Text:
    package = leftover.package
    facts = [
        *([size(package.bytes)] if package.bytes else []),
        leftover.reason + (", so it must go" if leftover.required else ""),
    ]
    text = line(f"[{'x' if ticked else ' '}] {package.name} {package.version}")
    return text.append_text(line(f"\n    {', '.join(facts)}", FAINT))


def actions_view(actions: Sequence[AnyAction]) -> RenderableType:
    rows = (
        (line(f"{number}."), line(action.summary()).append(_UNDO[action.undo], FAINT))
        for number, action in enumerate(actions, 1)
    )
    return grid(rows, gap=1)


def _details(actions: Sequence[AnyAction]) -> Iterator[Text]:
    for number, action in enumerate(actions, 1):
        if details := action.details():
            yield line(f"In step {number}:", FAINT)
            yield from (line(f"  {detail}", FAINT) for detail in details)


def diff_view(diff: str) -> RenderableType:
    def cells(row: str) -> tuple[Text, Text]:
        if row.startswith("@@"):
            return line(""), line(f"from line {row[4:].split()[0].partition(',')[0]}", FAINT)
        style = _DIFF_STYLES.get(row[:1], "")
        return line(row[:1], style), line(row[1:], style)

    return grid(map(cells, diff.split("\n")[2:]), gap=1)


def plan_view(flow: Flow) -> RenderableType:
    plan, installing = flow.plan, flow.step is not Step.PROJECT
    if plan.blocker and not installing:
        return error_view(plan.blocker)
    if not plan.actions:
        assert flow.found.chosen
        kept = line(f"{flow.found.chosen.name} is in {short_path(flow.machine.target.prefix)}, and is left alone.")
        if installing:
            return paragraphs(line("Nothing to install", STRONG), kept, notes_view(plan.notes))
        return paragraphs(line("Nothing to edit", STRONG), *map(line, plan.notes))
    details = list(_details(plan.actions))
    into = f" in {short_path(flow.machine.target.prefix)}" if installing else ""
    return paragraphs(
        line(plan.title + into, STRONG),
        error_view(plan.blocker) if plan.blocker else None,
        actions_view(plan.actions),
        notes_view(plan.notes),
        None if plan.blocker else line(_promise(flow)),
        diff_view(plan.diff) if plan.diff else None,
        Group(*details) if details else None,
    )


def _promise(flow: Flow) -> str:
    if flow.will_change:
        return "Nothing has changed yet. Afterwards, `gpu-setup undo` puts it all back."
    return "This is only shown: nothing will be changed."
