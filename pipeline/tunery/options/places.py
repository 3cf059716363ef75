"""Where results and releases go by default."""

DEFAULT_OUT = "tunery-releases"


DEFAULT_STORE = "tunery-store"
