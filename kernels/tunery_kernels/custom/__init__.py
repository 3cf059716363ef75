"""The `custom` provider: users' own kernels."""

from tunery_kernels.custom.declaration import TunableKernel
from tunery_kernels.custom.sweep import KernelSweep, SweepSummary
from tunery_kernels.custom.table import ConfigTable, TableEntry

__all__ = ["ConfigTable", "KernelSweep", "SweepSummary", "TableEntry", "TunableKernel"]
