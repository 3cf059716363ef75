"""Running a PyTorch application with a release's winners, and measuring what it gains."""
