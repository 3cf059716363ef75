"""A dry run's estimate, beside the time that measuring then takes on this machine's first device.

python benchmarks/dry_run_estimate.py demo resnet50:batch=1,image=64,mode=inference
"""

import os
import sys
import tempfile
from pathlib import Path

import tunery

for given in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        places = {"store": Path(folder, "store"), "out": Path(folder, "out"), "use_ray": False}
        os.environ["TUNERY_CACHE"] = str(Path(folder, "cache"))
        estimates = [work.estimate for work in tunery.tune(given, dry_run=True, **places).work]
        summary = tunery.tune(given, **places)
    candidates = sum(estimate.candidates for estimate in estimates)
    estimated_s = sum(estimate.seconds for estimate in estimates)
    print(f"{given}: {candidates} candidates in {estimated_s:.1f} s were estimated;", end=" ")
    print(f"there were {summary.statuses.total()} in {summary.stage_seconds['measure']:.1f} s")
