"""hipBLASLt, which takes the solution for a call from an override file."""
