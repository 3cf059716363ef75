"""The `custom` provider: users' own kernels."""

from tunery_kernels.custom.declaration import TunableKernel

__all__ = ["TunableKernel"]
