"""What this machine can run: the doctor, the self-test, and compiling ahead."""
