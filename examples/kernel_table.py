"""Tune a kernel of your own over many shapes, and write a table of few configs: python examples/kernel_table.py"""

from pathlib import Path

import numpy as np

from tunery_kernels.custom import KernelSweep, TunableKernel


def row_sums(rows, columns):
    return TunableKernel(
        source=Path(__file__).with_name("row_sums.cu"),
        name="row_sums",
        inputs={"matrix": ((rows, columns), "fp32")},
        outputs={"sums": ((rows,), "fp32")},
        arguments=["sums", "matrix", np.int32(rows), np.int32(columns)],
        space={"THREADS": [256, 8, 32, 128, 1024], "ROWS": [1, 4, 16], "UNROLL": [1, 4, 8]},
        constraints=[lambda p: 32 <= p.THREADS * p.ROWS <= 1024],
        grid=lambda p: ((rows + p.ROWS - 1) // p.ROWS,),
        block=lambda p: (p.THREADS, p.ROWS),
        reference=lambda matrix: matrix.sum(axis=1),
        terms=columns,
    )


sweep = KernelSweep(row_sums, sizes={"rows": "16+256+4096", "columns": "64+1000..4000/1500"})

if __name__ == "__main__":
    table = sweep.tune(max_loss=0.05).tables[0]
    table.write("row_sums_table")
    for entry in table.entries:
        print(entry.sizes, table.configs[entry.config], f"{entry.time_ms:.4f} ms, loses {entry.loss:.1%}")
