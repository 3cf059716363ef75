"""What the output check has rejected among cuDNN's plans, and which plans round on the way.

python benchmarks/cudnn_models.py --keep runs "resnet50:dtype=fp16,layout=nhwc resnet50 --exhaustive --timeout 15s"
python benchmarks/cudnn_checks.py runs/0/store
"""

import argparse

import tunery

QUERIES = {
    "All plans": "SELECT status, count(*) FROM results GROUP BY ALL ORDER BY ALL",
    "Rejected": """
        SELECT dtype, failed_check, count(*), min(message) FROM results JOIN problems USING (problem_id)
        WHERE status = 'wrong_result' GROUP BY ALL ORDER BY ALL""",
    "Rounding on the way, and the winners among them": """
        SELECT math, count(*) AS plans, count(*) FILTER (rank = 1) AS winners FROM results
        WHERE math <> '' GROUP BY ALL ORDER BY ALL""",
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("store")
    arguments = parser.parse_args()
    for title, query in QUERIES.items():
        print(f"{title}:")
        for row in tunery.sql(query, store=arguments.store).to_pylist():
            print(" ", *row.values())


if __name__ == "__main__":
    main()
