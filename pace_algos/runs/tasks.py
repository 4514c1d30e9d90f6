"""A resumable piece of work, which has a folder of its own."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pace_algos.common.files import file_digest, read_json, refuse_other_contents, write_json
from pace_algos.runs.plain import plain

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
"""Each is 1 for a task, so that its results are the same wherever it runs."""


@dataclass(frozen=True)
class Task:
    """The call `function(folder, **arguments, **inputs)`, which writes only inside `folder` and returns plain data.

    If it was interrupted, it is called again on what it left in the folder.

    Attributes:
        function: A function that workers can import.
        arguments: They tell this task from any other that might use its folder.
        inputs: Files that it reads. A cluster's workers get copies.
        outcome: The stem of the result's file. Tasks that carry on in one folder need different ones.
    """

    folder: Path
    function: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Path] = field(default_factory=dict)
    outcome: str = "outcome"

    @property
    def outcome_file(self) -> Path:
        """Written last, so that it marks the task as finished."""
        return self.folder / f"{self.outcome}.json"

    def _identity(self) -> dict[str, Any]:
        return plain(self.arguments) | {name: file_digest(path) for name, path in self.inputs.items()}

    def perform(self) -> None:
        identity = self._identity()
        # Standard output is kept for results.
        with redirect_stdout(sys.stderr):
            result = self.function(self.folder, **self.arguments, **self.inputs)
        write_json(self.outcome_file, {"arguments": identity, "result": result})

    def result(self) -> Any:
        """What the finished task returned."""
        outcome = read_json(self.outcome_file, "arguments", "result")
        earlier = {key: one if key in self.inputs else plain(one) for key, one in outcome["arguments"].items()}
        refuse_other_contents(self.outcome_file, self._identity(), lambda _: earlier)
        return outcome["result"]


Ending = tuple[Task, BaseException | None]
"""A task that has ended, with its error if it failed."""
