"""Stands in for an application that calls MIOpen and hipDNN: its arguments are Python statements to run."""

import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

SHAPE = "conv -n {} -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"


def line(n=2, function="LogCmdConvolution", command=SHAPE):
    return f"MIOpen(HIP): Command [{function}] ./bin/MIOpenDriver {command.format(n)}\n"


def call(times=1, **what):
    """Like MIOpen: one write for each call, and only if asked to."""
    data = line(**what).encode()
    for _ in range(times if os.environ.get("MIOPEN_ENABLE_LOGGING_CMD") == "1" else 0):
        os.write(2, data)


def finalize(graph):
    """Like hipDNN, which does not write the file at once. Returns the graph's id."""
    text, name = Path(graph).read_text(), uuid.uuid4()
    with Path(os.environ["HIPDNN_LOG_GRAPH_DIR"], f"graph_{name}.json").open("w") as file:
        print(text[:40], end="", file=file, flush=True)
        time.sleep(0.15)
        file.write(text[40:])
    return name


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.02)


def wait_until_opened(path):
    """Until another process has the file open, as a capture will before a real rank has started its GPU."""
    while True:
        for link in Path(f"/proc/{os.environ['CAPTURE']}/fd").iterdir():
            with suppress(OSError):  # it was closed meanwhile
                if link.samefile(path):
                    return
        time.sleep(0.02)


if __name__ == "__main__":
    exec("\n".join(sys.argv[1:]))
