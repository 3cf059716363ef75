"""A hash of a provider's own source, so that results are tied to the code that gave them."""

import hashlib
from importlib import resources


def source_digest(*packages: str) -> str:
    files = [file for package in packages for file in resources.files(package).iterdir()]
    sources = sorted((file.name, file.read_bytes()) for file in files if file.name.endswith((".py", ".cu")))
    return hashlib.sha256(b"".join(source for _, source in sources)).hexdigest()[:16]
