"""What the output check rejects among cuDNN's plans, and what it costs. Run it on two commits to compare them.

python benchmarks/cudnn_checks.py resnet50:dtype=fp16,layout=nhwc resnet50
python benchmarks/cudnn_checks.py transformer
"""

import sys
import tempfile
import time
from pathlib import Path

import tunery

REJECTED = """
    SELECT op, dtype, solver, count(*) AS plans, min(message) AS example FROM results JOIN problems USING (problem_id)
    WHERE status = 'wrong_result' GROUP BY ALL ORDER BY ALL"""
MATH = (
    "SELECT math, count(*) AS plans, count(*) FILTER (rank = 1) AS winners FROM results WHERE math <> '' GROUP BY ALL"
)


def main(inputs):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        started = time.monotonic()
        summary = tunery.tune(
            *inputs,
            providers=["cudnn"],
            use_ray=False,
            measure=tunery.MeasureSettings(timeout_s=15),
            store=store,
            out=Path(folder, "out"),
        )
        print(f"{summary.measured} problems in {time.monotonic() - started:.1f} s: {dict(summary.statuses)}")
        print({name: round(seconds, 1) for name, seconds in summary.device_seconds.items()})
        for query in (REJECTED, MATH):
            for row in tunery.sql(query, store=store).to_pylist():
                print(" ", *row.values())


if __name__ == "__main__":
    main(sys.argv[1:])
