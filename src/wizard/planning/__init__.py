"""Turning a choice into actions. Nothing here changes the machine."""

from dataclasses import dataclass

from wizard.actions import AnyAction, Download, EditProject
from wizard.support.errors import WizardError


@dataclass(frozen=True)
class Plan:
    title: str
    actions: tuple[AnyAction, ...] = ()
    notes: tuple[str, ...] = ()
    blocker: WizardError | None = None
    """Why the plan can be shown but not carried out."""
    for_administrator: tuple[str, ...] = ()
    """The commands for what needs root, where that is not to be had."""

    @property
    def needs_root(self) -> bool:
        return any(action.needs_root for action in self.actions)

    def then(self, other: "Plan") -> "Plan":
        title = self.title if self.actions or not other.actions else other.title
        # Nothing is removed before all is downloaded.
        actions = sorted(self.actions + other.actions, key=lambda action: not isinstance(action, Download))
        return Plan(title, tuple(actions), self.notes + other.notes, self.blocker or other.blocker)

    @property
    def diff(self) -> str:
        return "\n".join(action.diff() for action in self.actions if isinstance(action, EditProject))
