"""Taking rocBLAS's bench commands out of an application's output. Its ranks cannot share a log file."""

import re
from collections import Counter

from tunery.consumers.gemm.counting import count_calls

_START = b"./rocblas-bench "
# A launcher may have put a label such as `[default0]:` before it. Any other text there is the application's.
_LABEL = rb"(?P<copied>\[[A-Za-z_]\w*[0-9]\]: ?)|\[[0-9,]+\](?:<std(?:err|out)>:)? ?| *[0-9]+: "
_COMMAND = re.compile(rb"(?:^(?:%b))?(?P<command>%b-f [^\r\n]*)\r?\n" % (_LABEL, re.escape(_START)), re.MULTILINE)
_BEGINNINGS = tuple(_START[:size] for size in range(len(b"./"), len(_START)))
_MAX_HELD_BYTES = 1 << 14


class RocblasFilter:
    """Counts the commands in one stream, and takes them out of it unless `keep`. Other bytes pass."""

    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._held = b""
        self.counts: Counter[str] = Counter()
        self.copied_counts: Counter[str] = Counter()
        """Of the lines that torchrun has copied from a rank's own file."""

    def _take(self, found: re.Match[bytes]) -> bytes:
        count_calls(self.copied_counts if found["copied"] else self.counts, found["command"])
        return found[0] if self._keep else b""

    def feed(self, data: bytes, *, more: bool) -> bytes:
        data = self._held + data
        last_line = data[data.rfind(b"\n") + 1 :]
        # A prompt, or a progress bar, must not wait.
        may_become_command = more or _START in last_line or last_line.endswith(_BEGINNINGS)
        self._held = last_line[-_MAX_HELD_BYTES:] if may_become_command else b""
        passing = data[: len(data) - len(self._held)]
        return _COMMAND.sub(self._take, passing) if _START in passing else passing

    def flush(self, *, final: bool) -> bytes:
        if not final and _START in self._held:
            return b""
        held, self._held = self._held, b""
        return held
