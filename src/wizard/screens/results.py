"""Step 6: the smoke tests, and what to do next."""

from collections.abc import Sequence

from wizard.screens import Parting, StepView
from wizard.smoke import Result
from wizard.support.errors import StoppedError
from wizard.views import STRONG, line, paragraphs
from wizard.views.results import drift_view, next_steps_view, report_view, results_view, verdict_view
from wizard.widgets import Key


class ResultsView(StepView):
    WAITING = "Starting the tests..."
    _shown: Sequence[Result] = ()

    def prepare(self) -> None:
        self.flow.prepare(self._hear)

    def _hear(self, results: Sequence[Result]) -> None:
        if self.left.is_set():
            raise StoppedError
        if results != self._shown:
            self._shown = results
            self.on_screen(lambda: self.text.update(paragraphs(line("Testing...", STRONG), results_view(results))))

    def present(self) -> None:
        self.text.update(report_view(self.flow))

    def keys(self) -> list[Key]:
        return super().keys() if self.busy or self.error else [("enter", "finish")]

    def go_on(self) -> None:
        self.app.exit(self.parting())

    def parting(self) -> Parting:
        report = self.flow.found.report
        if not report or report.error():
            return Parting(error=report.error() if report else self.error)
        return Parting(paragraphs(verdict_view(report), next_steps_view(self.flow), drift_view(self.flow)))
