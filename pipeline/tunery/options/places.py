"""Where Tunery's output goes by default."""

DEFAULT_STORE = "tunery-store"
DEFAULT_OUT = "tunery-releases"
DEFAULT_CAPTURE = "tunery-capture.jsonl"
DEFAULT_REPORT = "tunery-report.html"
DEFAULT_BUNDLE = "tunery-self-test.zip"
DEFAULT_BUG_REPORT = "tunery-bug-report.zip"
# Of the local Prefect server that serves a campaign.
DEFAULT_PORT = 4200
