"""Turning a choice into actions. Nothing here changes the machine."""

from dataclasses import dataclass

from wizard.actions import AnyAction, EditProject
from wizard.support.errors import WizardError


@dataclass(frozen=True)
class Plan:
    title: str
    actions: tuple[AnyAction, ...] = ()
    notes: tuple[str, ...] = ()
    blocker: WizardError | None = None
    """Why the plan can be shown but not carried out."""

    @property
    def diff(self) -> str:
        return "\n".join(action.diff() for action in self.actions if isinstance(action, EditProject))
