"""Files of problems in Tunery's own form, one a line."""

import re
from collections.abc import Iterator

from tunery.consumers import Reader
from tunery.errors import InputError
from tunery.problems.problem import Problem
from tunery.problems.serialisation import problem_from_text
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_PROBLEM_LINE = re.compile(rb'(?:^|\r|\xef\xbb\xbf)[ \t]*\{ *"tunery" *: *[0-9]+ *,', re.MULTILINE)


class ProblemFileReader(Reader):
    """Reads the form that can state every problem, which `show` uses where no library's form can."""

    title = "Tunery's own problems"

    def recognises(self, file: Source, head: bytes) -> bool:
        return _PROBLEM_LINE.search(head) is not None

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for number, line in file.lines(diagnostics):
            if not line.strip():
                continue
            try:
                yield problem_from_text(line.strip()), 1
            except InputError as error:
                diagnostics.damaged(f"{file.name}:{number}", error)
