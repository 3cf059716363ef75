"""The store's copies of a library's installed files and of imported ones, as consumers get them."""

from collections.abc import Iterator, Mapping, Sequence

from tunery.errors import Refused
from tunery.store.store import Store
from tunery.support.files import Source


class InstalledCopies(Mapping[str, Source]):
    """The copies by name. Each is checked when it is first asked for, so one that no consumer uses may be damaged."""

    def __init__(self, store: Store, digests: Mapping[str, str]) -> None:
        self._store = store
        self._digests = digests
        self._checked: set[str] = set()

    def __getitem__(self, name: str) -> Source:
        """Raises Refused if the copy is damaged or missing."""
        digest = self._digests[name]
        path = self._store.blob_path(digest)
        if name not in self._checked:
            cause = self._store.blob_damage(digest)
            if cause:
                raise Refused(
                    f"nothing is published, since {path}, the store's copy of {name}, is damaged: {cause}. "
                    "`tunery tune` fetches it again from a worker that has it. You can also copy the file to that "
                    "path, `tunery combine` a backup, or give --base"
                )
            self._checked.add(name)
        return Source(path, name)

    def __contains__(self, name: object) -> bool:
        return name in self._digests

    def __iter__(self) -> Iterator[str]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)


def imported_copies(store: Store, digests: Sequence[tuple[str, str]]) -> list[Source]:
    """`digests` has each file's name and digest. Raises Refused if a copy is damaged or missing."""
    for name, digest in digests:
        if cause := store.blob_damage(digest):
            raise Refused(
                f"nothing is published, since {store.blob_path(digest)}, the store's copy of {name}, is damaged: "
                f"{cause}. Import that file again"
            )
    return [Source(store.blob_path(digest), name) for name, digest in digests]
