"""The versions of Triton whose internals Tunery has been tested with."""

SUPPORTED_TRITON = ("3.5", "3.6", "3.7", "3.8", "3.9")


def why_unsupported(version: str) -> str:
    """Empty if it is supported."""
    if ".".join(version.split(".")[:2]) in SUPPORTED_TRITON:
        return ""
    return f"Triton {version} is not supported, only {SUPPORTED_TRITON[0]} to {SUPPORTED_TRITON[-1]}"


def tunes_a_lone_survivor(version: str) -> bool:
    """Whether Triton benchmarks, and so looks into its cache, when pruning has left one config."""
    return version.startswith(("3.5.", "3.6.", "3.7."))
