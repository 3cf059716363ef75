"""What the name of a cache entry depends on in the application, and why an entry is not found."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tunery.consumers import Application
from tunery.hooks.triton_calls import text_digest
from tunery.ops.triton import TRITON


class Origin(NamedTuple):
    """One kernel, as one capture found it."""

    source: str
    """As `Identity.source`."""
    version: str
    triton_key: str
    """A hash of Triton's."""
    backend: str
    variables: str
    cache_key: str
    sources: Sequence[Sequence[Any]]
    """For the kernel and each function that it calls: file, first line, number of lines, and a hash of those."""

    @property
    def fact(self) -> tuple[str, str]:
        """For `Application.facts`."""
        text = json.dumps(self._asdict())
        return f"kernel {text_digest(text)}", text

    def triton_differences(self, other: Mapping[str, Any]) -> Iterator[str]:
        """`other` has the fields from `version` to `variables`, for the Triton that is to read the entry."""
        if other["version"] != self.version:
            yield f"it is for Triton {self.version}, and this is {other['version']}"
        elif other["triton_key"] != self.triton_key:
            yield f"it is for another build of Triton {self.version}, as for another Python"
        elif other["backend"] != self.backend:
            yield "it is for another GPU architecture, or another ptxas"
        if other["variables"] != self.variables:
            yield f"it is for the compiler's variables {self.variables}, and these are {other['variables']}"

    def edits(self) -> Iterator[str]:
        """What has changed in those of its files that this machine has."""
        for name, first, count, digest in self.sources:
            path = Path(name)
            if path.is_file():
                lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[first - 1 :][:count]
                if text_digest("".join(f"{line}\n" for line in lines)) != digest:
                    yield f"the function at {name}:{first} has been edited or has moved"


def origins_in(applications: Iterable[Application]) -> list[Origin]:
    """Each once, in the order given."""
    texts = [text for one in applications if one.consumer == TRITON for text in one.facts.values()]
    return [Origin(**json.loads(text)) for text in dict.fromkeys(texts)]
