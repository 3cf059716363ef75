"""Which machine and which card a worker is."""

import os
import socket
from typing import NamedTuple

HOST_VARIABLE = "TUNERY_HOST"


class Machine(NamedTuple):
    """One card of one host. A `Device` is only its model."""

    host: str | None = None
    gpu: str | None = None
    """The card's PCI address, which unlike its number is the same under any mask. None for a CPU."""

    @classmethod
    def here(cls, gpu: str | None) -> "Machine":
        """A container's own name changes with each start, so a variable can give the node's."""
        return cls(os.environ.get(HOST_VARIABLE) or socket.gethostname(), gpu)

    def __str__(self) -> str:
        return " ".join(filter(None, self))
