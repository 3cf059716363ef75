"""A stream filter that only watches, for collectors whose library logs to stdout or stderr."""

from collections.abc import Callable

# Of a longer line only the end is seen, so that memory stays bounded whatever an application prints.
_MAX_LINE_BYTES = 1 << 14


class LineWatcher:
    """Passes every byte on at once, and shows whole lines to a function."""

    def __init__(self, watch: Callable[[bytes], None]) -> None:
        """`watch` gets one or more lines at a time, without the last line end."""
        self._watch = watch
        self._unfinished = b""

    def feed(self, data: bytes, *, more: bool) -> bytes:
        lines, _, rest = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = rest[-_MAX_LINE_BYTES:]
        if lines:
            self._watch(lines)
        return data

    def flush(self, *, final: bool) -> bytes:
        return b""
