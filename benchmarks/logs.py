"""Simulated logs for the benchmarks. They are written once, into benchmarks/data."""

from pathlib import Path

import duckdb

DATA = Path(__file__).parent / "data"
START = "2023-01-02"


def simulated(rows, weeks=52, groups=None, suffix="parquet", columns="time, score, label, race, sex"):
    """Five races by two sexes with calibrated scores, in order of time; or `groups` races of equal size."""
    path = DATA / f"{rows}-{weeks}-{groups or 5}-{'-'.join(columns.split(', '))}.{suffix}"
    if path.exists():
        return path
    DATA.mkdir(exist_ok=True)

    def uniform(stream):
        return f"((hash(id * 8 + {stream}) >> 11)::DOUBLE + 0.5) / 9007199254740992e0"

    share = uniform(0)
    race = f"1 + ({share} > 0.55)::INT + ({share} > 0.75)::INT + ({share} > 0.90)::INT + ({share} > 0.97)::INT"
    name = f"'g' || floor({share} * {groups})::INT" if groups else f"['A', 'B', 'C', 'D', 'E'][{race}]"
    normal = f"sqrt(-2 * ln({uniform(1)})) * cos(2 * pi() * {uniform(2)})"
    unfinished = path.with_name(f"unfinished.{suffix}")
    duckdb.sql(f"""SET enable_progress_bar = false; COPY (SELECT {columns} FROM (SELECT id,
        TIMESTAMP '{START}' + to_seconds(id * {weeks * 604_800} // {rows}) AS time,
        1 / (1 + exp([1.0, 0.7, 0.5, 1.0, 0.8][{race}] - 1.2 * {normal})) AS score,
        ({uniform(3)} < score)::INT AS label, {name} AS race, IF({uniform(4)} < 0.5, 'Female', 'Male') AS sex
        FROM range({rows}) ids(id))) TO '{unfinished}'""")
    return unfinished.rename(path)
