"""The proof on the optimiser's builds, before they are written. What is written is then proved again."""

from subptx.ir import SCOREBOARDS, Kernel
from subptx.opt.settle import settle
from subptx.opt.task import Task
from subptx.schedule.repair import restore_waits
from subptx.verify.equivalence import compare
from subptx.verify.findings import Code


class Proofs:
    """Against a task's original. A build that has been accepted is not proved again."""

    def __init__(self, task: Task) -> None:
        assert task.original
        self._task, self._original = task, task.original
        self._patches = {tag: (tag,) for tag in task.patched}
        self._accepted: list[tuple[Kernel, Kernel]] = []

    def proved(self, build: Kernel) -> Kernel | None:
        """The build, with any waits that the proof insists on; None if it refuses it for another reason.

        Where scoreboards are assigned anew, a wait gets lost that the original makes by counting operations.
        """
        if known := next((result for given, result in self._accepted if given is build), None):
            return known
        result = build
        for read in (True, *[False] * SCOREBOARDS, None):  # each wait that is restored can uncover another
            findings = compare(result, self._original, self._patches, self._patches, self._task.block_size)
            if not findings:
                self._accepted.append((build, result))
                return result
            if read is None or any(finding.code is not Code.LOST_WAIT for finding in findings):
                break
            result = settle(restore_waits(result, findings, read), self._task)
        return None
