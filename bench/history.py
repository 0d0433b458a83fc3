#!/usr/bin/env python3
"""Measures how a collector's cost grows with a simulated fleet's history.

usage: bench/history.py BINARY
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DAY = 86_400
NODES = 200
RECORDS = 200
COMPONENTS = ("driver", "kernel", "cudnn", "cublas")
HEADER = "time,node,rack,gpu_model,case,seconds," + ",".join(f"version.{c}" for c in COMPONENTS)


@dataclass(frozen=True)
class History:
    """One run a day on each node. Every rollout is harmless, and takes three waves."""

    days: int = 365
    rollouts: int = 5
    renamed_daily: bool = False
    new_cudnn_each_run: bool = False

    def run(self, node: int, day: int, start: int) -> Iterator[str]:
        name = f"n{node}-{day}" if self.renamed_daily else f"n{node}"
        speed, noise = random.Random(name).gauss(1, 0.02), random.Random(f"{node} {day}")
        wave = (node % 50 > 0) + (node % 10 > 0)
        between = (self.days - 10) / (self.rollouts + 1)
        taken = min(self.rollouts, int(max(day - wave, 0) / between))
        versions = [f"1.{(taken + 3 - at) // 4}" for at in range(len(COMPONENTS))]
        if self.new_cudnn_each_run:
            versions[2] = f"2.{day}.{node}"
        for case in range(3):
            seconds = speed * noise.gauss(1, 0.004)
            place = f"{start + day * DAY + node},{name},r{node // 10},H100"
            yield f"{place},case{case},{seconds:.6f},{','.join(versions)}\n"

    def write(self, path: Path, runs: list[tuple[int, int]]) -> None:
        start = (int(time.time()) // DAY - self.days - 1) * DAY
        with path.open("w") as table:
            print(HEADER, file=table)
            for node, day in runs:
                table.writelines(self.run(node, day, start))


def run(*command: str | Path) -> float:
    """Gives the command's CPU seconds."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command} exited {process.returncode}")
    return usage.ru_utime + usage.ru_stime


@contextmanager
def imported(binary: str, history: History) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        table, database = Path(folder, "runs.csv"), Path(folder, "fleet.db")
        history.write(table, [(node, day) for node in range(NODES) for day in range(history.days)])
        run(binary, "import", table, "--db", database)
        yield database


@dataclass(frozen=True)
class Collector:
    pid: int
    http: str
    grpc: str

    def cpu_seconds(self) -> float:
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def serving(binary: str, database: Path) -> Iterator[Collector]:
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [binary, "collector", "--db", str(database), *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        urls = (line.split()[-1] for line in process.stderr if " serving " in line)
        try:
            collector = Collector(process.pid, next(urls), next(urls))
            run(binary, "regressions", "--collector", collector.grpc)
            yield collector
        finally:
            process.terminate()
            process.communicate()


def first_answer(binary: str, history: History) -> float:
    with imported(binary, history) as database:
        return run(binary, "upgrades", "--db", database)


def steady_state(binary: str, history: History) -> str:
    with imported(binary, history) as database, serving(binary, database) as collector:
        before, table = collector.cpu_seconds(), database.with_name("one.csv")
        for node in range(RECORDS):
            history.write(table, [(node, history.days)])
            run(binary, "import", table, "--collector", collector.grpc)
        spent = (collector.cpu_seconds() - before) / RECORDS
        return f"{spent * 1e3:.1f} ms a record, {collector.megabytes('VmRSS'):.0f} MB"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    binary = sys.argv[1]
    varying = [History(days, 1, new_cudnn_each_run=True) for days in (36, 360)]
    for what, pair in (
        ("5 and 50 rollouts", [History(rollouts=5), History(rollouts=50)]),
        ("36 and 360 runs, each on a new version", varying),
    ):
        small, large = (first_answer(binary, history) for history in pair)
        print(f"first answer, {what}: {small:.2f} s and {large:.2f} s, {large / small:.1f}x")
    for rollouts in (2, 50):
        print(f"after {rollouts} rollouts: {steady_state(binary, History(rollouts=rollouts))}")
    with (
        imported(binary, History(renamed_daily=True)) as database,
        serving(binary, database) as collector,
        urllib.request.urlopen(f"{collector.http}/metrics") as metrics,
    ):
        size, now, peak = len(metrics.read()), *map(collector.megabytes, ("VmRSS", "VmHWM"))
        print(
            f"renamed daily: {now:.0f} MB, {peak:.0f} MB at most, {size / 1e3:.0f} kB of /metrics"
        )


if __name__ == "__main__":
    main()
