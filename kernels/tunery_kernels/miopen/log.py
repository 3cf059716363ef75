"""Reading MIOpen's log, which is the only place where it names solvers, parameters, keys and kernels."""

import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tunery.providers import CandidateError, Status

_STDERR = 2
_COMPILE_FAILURE = re.compile("Code object build failed|failed to compile|Failed cmd|HIPRTC_ERROR_COMPILATION")
_REJECTED_RECORD = re.compile("Invalid config|Perf db record is obsolete or corrupt")
# A kernel that MIOpen has found in a database, or else has compiled and put into its cache.
_USED_KERNEL = re.compile(r'\] (?:Successfully loaded|Saving) binary for: "?(.+?)"?; args: (.*)')
_MAX_CAUSE_CHARACTERS = 400


@dataclass
class Log:
    """A stretch of MIOpen's log."""

    text: str = ""

    def find(self, pattern: str) -> str | None:
        """The first group of the last match."""
        found = re.findall(pattern, self.text)
        return str(found[-1]) if found else None


def loaded_params(log: Log, solver: str) -> str:
    """The parameters that MIOpen took from a perf-db, by its log; empty if it used the solver's defaults."""
    if _REJECTED_RECORD.search(log.text) or "record loaded" not in log.text:
        return ""
    return log.find(rf"\[GetValues\] \S+={re.escape(solver)}:(.*\S)") or ""


def used_kernels(log: Log) -> list[tuple[str, str]]:
    """The name and the compiler options of each kernel that MIOpen has loaded or built, by its log."""
    kernels = list(dict.fromkeys(_USED_KERNEL.findall(log.text)))
    if not kernels and "[LoadBinary]" in log.text:
        raise CandidateError(Status.ERROR, "this MIOpen's log names its kernels in an unknown way")
    return kernels


def _stderr_is_temporary_file() -> bool:
    """Whether stderr is a file without a name that we can also read."""
    status = os.fstat(_STDERR)
    access_mode = fcntl.fcntl(_STDERR, fcntl.F_GETFL) & os.O_ACCMODE
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 0 and access_mode == os.O_RDWR


@contextmanager
def _stderr_in_file() -> Iterator[None]:
    """During the block, stderr is a file that can be read back."""
    if _stderr_is_temporary_file():
        # A supervisor gives its child such a file, and reads the end of it after a crash. So it is not replaced.
        yield
        return
    original = os.dup(_STDERR)
    try:
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


def _explained(failure: CandidateError, log: Log) -> CandidateError:
    """The failure with the cause that the log gives, and with the status that fits that cause."""
    cause = log.find(r"MIOpen Error:? *(.*)") or ""
    if "No solver found" in cause:
        status = Status.SKIPPED
    elif _COMPILE_FAILURE.search(log.text):
        status = Status.COMPILE_ERROR
    else:
        status = failure.status
    return CandidateError(status, f"{failure.message} {cause[-_MAX_CAUSE_CHARACTERS:]}".strip())


@contextmanager
def captured_log() -> Iterator[Log]:
    """What MIOpen writes to stderr during the block. The text is there once the block has ended.

    A CandidateError from the block is raised again with MIOpen's own explanation added.
    """
    log = Log()
    failure = None
    with _stderr_in_file():
        start = os.lseek(_STDERR, 0, os.SEEK_CUR)
        try:
            yield log
        except CandidateError as error:
            failure = error
        size = os.lseek(_STDERR, 0, os.SEEK_CUR) - start
        log.text = os.pread(_STDERR, size, start).decode(errors="replace")
    if failure is not None:
        raise _explained(failure, log)
