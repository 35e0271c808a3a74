"""A ceiling: converts JSON lines to Parquet on one thread, and prints what the conversion took.

Arguments: duckdb or pyarrow, the shape, the input. The output is out.parquet.
"""

import json
import os
import sys
import time

import duckdb
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from bench.exact import json_source
from bench.meter import memory
from bench.workloads import SCHEMAS


def main(system: str, shape: str, source: str) -> None:
    schema = SCHEMAS[shape]
    pa.set_cpu_count(1)
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    events = json_source(connection, schema)

    began, cpu = time.monotonic(), time.process_time()
    if system == "duckdb":
        connection.execute(
            f"COPY (FROM {events}) TO 'out.parquet' (CODEC zstd, COMPRESSION_LEVEL 1)", [source]
        )
    else:
        table = pyarrow.json.read_json(
            source,
            pyarrow.json.ReadOptions(use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        pyarrow.parquet.write_table(table, "out.parquet", compression="zstd", compression_level=1)
    took = {"seconds": time.monotonic() - began, "cpu": time.process_time() - cpu}
    print(json.dumps(took | {"rss": memory(os.getpid(), "VmHWM")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
