"""Teaches Tunery to tune Blocky. The provider runs its kernels, and the consumer knows its files."""
