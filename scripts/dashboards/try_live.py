#!/usr/bin/env python3
"""try_live.py BINARY: scrapes the demo with Prometheus, and pushes it to VictoriaMetrics.

The demo has no agent and no old defect, so one agent on stand-in GPUs joins it. Prometheus also
scrapes the collector under two names, which is how two collectors of one database look.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from generate import FOLDER
from queries import Server, all_queries

RULES = FOLDER.parents[1] / "prometheus/alerts.yml"
CASES = ["gemm:m=16,n=16,k=16,type=f32", "conv:x=1x2x8x8,w=2x2x3x3,type=f32"]
# It sorts before the simulated nodes, so the dashboards' variables come to it first.
NODE = "gpu7"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except OSError as error:
            # A server that is still starting refuses, or answers 503.
            if isinstance(error, HTTPError) and error.code != 503:
                raise
        time.sleep(0.5)
    sys.exit(f"waited in vain for {what}")


def scrape(address: str) -> bytes:
    with urlopen(f"http://{address}/metrics", timeout=60) as answer:
        return bytes(answer.read())


class Site:
    def __init__(self, binary: Path, stack: ExitStack) -> None:
        self.binary, self.stack = binary, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        for built in ["examples/rig", "deps/libgpuvitals_standins.so"]:
            shutil.copy(binary.parent / built, self.folder)
        self.grpc, self.collector, self.agent = (free_address() for _ in range(3))
        self.victoria = self.start_victoria()
        self.start_gpuvitals()
        self.prometheus = self.start_prometheus()

    def start(self, *command: object, **variables: str) -> None:
        words, env = [str(word) for word in command], os.environ | variables
        process = subprocess.Popen(words, cwd=self.folder, env=env, stdout=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)

    def start_victoria(self) -> Server:
        address = free_address()
        flags = ["-loggerLevel=ERROR", "-search.latencyOffset=1s", "-search.disableCache"]
        flags += ["-opentelemetry.usePrometheusNaming"]
        self.start("victoria-metrics", f"-httpListenAddr={address}", *flags)
        wait_until("VictoriaMetrics", lambda: scrape(address))
        return Server(f"http://{address}")

    def rig(self, *changes: str) -> dict[str, str]:
        """Sets up the stand-in node, and gives the variables that put a process on it."""
        command = [f"{self.folder}/rig", f"{self.folder}/node", "defect=conv", "nvlinks=18"]
        lines = subprocess.check_output([*command, *changes], text=True).splitlines()
        return dict(line.split("=", 1) for line in lines)

    def start_gpuvitals(self) -> None:
        otlp = f"--otlp={self.victoria.url}/opentelemetry"
        pace = {"OTEL_METRIC_EXPORT_INTERVAL": "2000", "GPUVITALS_LOG": "warn"}
        demo = [f"--listen={self.grpc}", f"--http={self.collector}", otlp]
        self.start(self.binary, "demo", *demo, OTEL_EXPORTER_OTLP_COMPRESSION="gzip", **pace)
        wait_until("the demo", lambda: b'cause="gpu"' in scrape(self.collector))
        agent = [f"--collector=http://{self.grpc}", f"--metrics={self.agent}", otlp]
        agent += ["--state-dir=state", f"--node={NODE}", "--probe-interval=2s"]
        agent += [f"--case={case}" for case in CASES]
        self.start(self.binary, "agent", *agent, **self.rig(), **pace)

    def start_prometheus(self) -> Server:
        def job(name: str, target: str, *instances: str) -> object:
            configs = [{"targets": [target], "labels": {"instance": it}} for it in instances]
            return {"job_name": name, "static_configs": configs}

        settings = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                job("one", self.collector, "a"),
                job("two", self.collector, "a", "b"),
                job("agents", self.agent, NODE),
            ],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(settings))
        address = free_address()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=error"]
        self.start("prometheus", f"--web.listen-address={address}", *flags)
        return Server(f"http://{address}")


def log_a_first_xid(site: Site) -> None:
    """A counter that was born with it would show no increase."""
    scraped = 'count_over_time(gpuvitals_xids_total{code="48",simulated=""}[1m]) > 1'
    wait_until("every target", lambda: len(site.prometheus.now(scraped)) == 3)
    wait_until("an advisory", lambda: site.prometheus.now("gpuvitals_advisory_nodes"))
    site.rig("xid=48")
    risen = 'increase(gpuvitals_xids_total{code="48",job="one"}[5m]) > 0'
    wait_until("the Xid", lambda: site.prometheus.now(risen))
    faulty = f'gpuvitals_node_attention{{node="{NODE}",health="faulty"}} offset 6s'
    wait_until("its verdict", lambda: len(site.prometheus.now(faulty)) == 3)


def try_dashboards(site: Site) -> None:
    queries = list(all_queries())
    for query in queries:
        choice = site.prometheus.choice_with_data(query, {"job": "one"})
        assert choice, f"no data: {query.place}"
        # These are each collector's own, or move with the clock.
        if any(part in query.expression for part in ["_total", "_collector_", "_last_heard_"]):
            continue
        at = time.time()
        one, two = (site.prometheus.run(query, {**choice, "job": it}, at) for it in ["one", "two"])
        assert sorted(map(str, one)) == sorted(map(str, two)), f"counts twice: {query.place}"
    print(f"All {len(queries)} queries return data, and two collectors count as one.")


def try_alerts(site: Site) -> None:
    raised = site.prometheus.now('ALERTS{job="two"}')
    found = sorted(
        (it["alertname"], it.get("node", it.get("cause", "")), it.get("simulated", ""))
        for it in (series["metric"] for series in raised)
    )
    assert found == [
        ("GpuvitalsBadUpgrade", "upgrade", "true"),
        ("GpuvitalsFinding", "gpu", "true"),
        ("GpuvitalsNodeFaulty", NODE, ""),
        ("GpuvitalsNodeFaulty", "sim0057", "true"),
        ("GpuvitalsNodesDegraded", "", "true"),
    ], found
    print("The demo raises the alerts that its story calls for, once each.")


def try_otlp(site: Site) -> None:
    def sizes(server: Server, sender: str) -> dict[str, str]:
        counts = server.now(f'count by (__name__) ({{__name__=~"gpuvitals_.+", {sender}}})')
        return {it["metric"]["__name__"]: it["value"][1] for it in counts}

    for job, service in [("one", "collector"), ("agents", "agent")]:
        scraped = sizes(site.prometheus, f'job="{job}"')
        pushed = sizes(site.victoria, f'service_name="gpuvitals-{service}"')
        assert scraped and all(int(pushed.get(it, 0)) >= int(scraped[it]) for it in scraped), pushed
    stopped = 'gpuvitals_rollout_verdict{component="driver",simulated="true"}'
    assert [it["value"][1] for it in site.victoria.now(stopped)] == ["2"]
    # Any other label, such as a version, would part a collector's series at an upgrade.
    (storing,) = site.victoria.now("gpuvitals_collector_storing")
    assert set(storing["metric"]) == {"__name__", "service_name", "service_instance_id"}, storing
    print("VictoriaMetrics gives back every metric that was pushed to it.")


def main() -> None:
    with ExitStack() as stack:
        site = Site(Path(sys.argv[1]).resolve(), stack)
        log_a_first_xid(site)
        for address in [site.collector, site.agent]:
            subprocess.run(["promtool", "check", "metrics"], input=scrape(address), check=True)
        try_dashboards(site)
        try_alerts(site)
        try_otlp(site)


if __name__ == "__main__":
    main()
