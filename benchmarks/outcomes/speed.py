"""What a subject costs: audits of ten million simulated rows with and without one.

python -m benchmarks.outcomes.speed
"""

import duckdb

from benchmarks.logs import DATA, simulated
from benchmarks.speed import FAIRMON, MILLION, Job, race, ratio

FLAGS = ["--score", "score", "--label", "label", "--group", "race", "--group", "sex", "--group", "race,sex", "--json"]


def with_stays():
    """Each stay has 24 rows, and 500 are open at a time. Its id is given as a number and as text."""
    path = DATA / "stays.parquet"
    if not path.exists():
        rows = simulated(10 * MILLION, columns="id, time, score, label, race, sex")
        duckdb.sql(f"""SET enable_progress_bar = false; COPY (SELECT * EXCLUDE (id),
            id // 12000 * 500 + id % 500 AS stay, 'stay-' || stay AS stay_name FROM '{rows}') TO '{path}'""")
    return path


def main():
    subjects = {"no subject": [], "numbers": ["--subject", "stay"], "text": ["--subject", "stay_name"]}
    for title, windows in (("as a whole", []), ("by week", ["--time", "time"])):
        audit = [*FAIRMON, "audit", with_stays(), *FLAGS, *windows]
        plain, *others = race(*(Job(f"audit, {title}, {kind}", audit + flags) for kind, flags in subjects.items()))
        for job in others:
            ratio(f"{job.title} / no subject", job.seconds / plain.seconds)


if __name__ == "__main__":
    main()
