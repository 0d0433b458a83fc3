#!/usr/bin/env python3
"""Times `import` and `export` on made-up history, with its rows in order and scattered.

usage: bench/transfer.py target/release/gpuvitals [ROWS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NODES, GPUS, CASES = 200, 4, 5
HEADER = "time,node,rack,gpu,gpu_model,case,seconds,memory_bytes,version.driver,version.cudnn\n"
# A prime: stepping by it visits every row once, far from the one before.
SCATTER = 2_147_483_647


def row(number: int) -> str:
    rest, case = divmod(number, CASES)
    rest, gpu = divmod(rest, GPUS)
    round_, node = divmod(rest, NODES)
    when = 1_600_000_000 + round_ * 21_600 + node
    seconds = 1e-3 * (1 + number * 7919 % 1000 / 1e5)
    return (
        f"{when},gpu{node:04},r{node // 16},GPU-{node}-{gpu},NVIDIA H100 80GB HBM3,"
        f'"gemm:m={1024 << case},n=4096,k=4096,type=bf16",{seconds:.6g},33554432,'
        "580.65.06,9.14.0\n"
    )


def measure(*command: str | Path) -> str:
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[1]} failed")
    wall, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.2f} s ({cpu:.2f} s of CPU), {usage.ru_maxrss >> 10} MiB"


def main(binary: str, sizes: list[int]) -> None:
    print("| rows | order | import | export |\n|---|---|---|---|")
    for rows in sizes:
        for order, step in (("by run", 1), ("scattered", SCATTER)):
            with tempfile.TemporaryDirectory() as folder:
                table, database = (
                    Path(folder, "history.csv"),
                    Path(folder, "history.db"),
                )
                with table.open("w") as file:
                    file.write(HEADER)
                    file.writelines(row(number * step % rows) for number in range(rows))
                imported = measure(binary, "import", table, "--db", database)
                exported = measure(binary, "export", "--db", database)
                print(f"| {rows:,} | {order} | {imported} | {exported} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], [int(rows) for rows in sys.argv[2:]] or [64_000, 2_000_000])
