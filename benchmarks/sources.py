"""An audit of a Delta table against the same rows as plain Parquet, and of a table in MariaDB.

python -m benchmarks.sources [delta mariadb]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pyarrow.parquet as pq
import sqlalchemy as sa
from deltalake import write_deltalake

from benchmarks.logs import DATA, simulated
from benchmarks.speed import MILLION, Job, audit, race, ratio
from tests.mariadb import mariadb_running

AUDIT = """import fairmon
result = fairmon.audit({source!r}, score="score", label="label", time="time", groups=["race", "sex", ["race", "sex"]])
assert result.rows["labelled"] == {rows}"""


def write_table(plain, table):
    """Ten appends, partitioned by a group column, whose values must then come from the table's log."""
    for batch in pq.ParquetFile(plain).iter_batches(MILLION):
        write_deltalake(table, batch, mode="append", partition_by=["sex"])


def delta():
    plain, table = simulated(10 * MILLION), DATA / "delta"
    if not table.exists():
        # Apart, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_table, plain, table).result()
    parquet, lake = race(audit("10M Parquet rows", plain), audit("10M rows of a Delta table", table))
    ratio("Delta / Parquet", lake.seconds / parquet.seconds)


def mariadb():
    rows = 5 * MILLION
    export = simulated(rows, suffix="csv").resolve()
    with mariadb_running() as url:
        with sa.create_engine(url, connect_args={"local_infile": True}).begin() as connection:
            columns = "time DATETIME, score DOUBLE, label TINYINT, race VARCHAR(8), sex VARCHAR(8)"
            connection.exec_driver_sql(f"CREATE TABLE log ({columns})")
            connection.exec_driver_sql(
                "LOAD DATA LOCAL INFILE %s INTO TABLE log FIELDS TERMINATED BY ',' IGNORE 1 LINES", (str(export),)
            )
        program = AUDIT.format(source={"url": url, "table": "log"}, rows=rows)
        race(Job("audit, 5M rows in MariaDB", [sys.executable, "-c", program]), rounds=1)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["delta", "mariadb"]:
        {"delta": delta, "mariadb": mariadb}[name]()
