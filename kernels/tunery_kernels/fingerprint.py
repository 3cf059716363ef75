"""A hash of a provider's own source, so that results are tied to the code that gave them."""

import hashlib
from importlib import resources


def source_digest(*packages: str) -> str:
    """A hash of the .py and .cu files in the packages. Those of their subpackages are not included."""
    sources = []
    for package in packages:
        for file in resources.files(package).iterdir():
            if file.name.endswith((".py", ".cu")):
                sources.append((file.name, file.read_bytes()))
    joined = b"".join(source for _, source in sorted(sources))
    return hashlib.sha256(joined).hexdigest()[:16]
