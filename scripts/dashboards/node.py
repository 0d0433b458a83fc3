"""One node: what the collector makes of it, and what its agent reads from its GPUs."""

from grafana import Column, Json, Panel, choice, graph, row, stat, steps, table, timeline, words
from vocabulary import (
    AGO,
    COLOURED,
    HEALTH_WORDS,
    board,
    findings,
    once,
    provenance,
    series,
)

THIS = 'node="$node"'
UNSCRAPED = "None, or the agent is not scraped"


def agent(metric: str, by: str = "", where: str = "") -> str:
    """Agents are a job of their own, so the choice of fleet does not apply."""
    selector = ", ".join(filter(None, [THIS, where]))
    return f"max{f' by ({by}) ' if by else ''}(gpuvitals_{metric}{{{selector}}})"


def by_collector() -> list[Panel]:
    def time_of(title: str, metric: str, about: str = "") -> Panel:
        return stat(title, f"1000 * {once(metric, where=THIS)}", AGO, width=7, about=about)

    health = f"{once('node_health', where=THIS)} or {agent('agent_health')}"
    versions = {
        "driver {{driver}}": once("node_info", "driver", THIS),
        "kernel {{kernel}}": once("node_info", "kernel", THIS),
        "{{stack}}: cuDNN {{cudnn}}": once("node_stack_info", "stack, cudnn", THIS),
        "{{stack}}: cuBLAS {{cublas}}": once("node_stack_info", "stack, cublas", THIS),
    }
    sick = once("node_gpu_health", "gpu, action", THIS)
    gpus = {
        "gpu": Column("GPU", style={"custom.width": 400}),
        "state": Column("Health", sick, HEALTH_WORDS | COLOURED),
        "action": Column("Action"),
    }
    logged = once("node_last_xid_timestamp_seconds", "kind, code", THIS)
    xids = {
        "kind": Column("Kind"),
        "code": Column("Code"),
        "last": Column("Last logged", f"1000 * {logged}", AGO),
    }
    return [
        stat("Health", health, HEALTH_WORDS, width=7),
        time_of("Last test", "node_last_test_timestamp_seconds", "Unknown if a GPU never had one."),
        time_of("Last heard from", "node_last_heard_timestamp_seconds"),
        provenance("node_health", THIS),
        findings("Open findings that affect it", series("node_finding_info", THIS)),
        timeline("Health", {"$node": health}, HEALTH_WORDS),
        timeline("Versions", versions, words(("", "text"), ("in use", "blue"))),
        table("GPUs in trouble", gpus, worst="Health", height=6),
        table("Xids of the last week", xids, worst="Last logged", height=6),
    ]


def results() -> list[Panel]:
    def count(status: str, style: Json) -> Column:
        query = agent("gpu_results", "gpu, stack", f'status="{status}"')
        return Column(status.capitalize(), query, style)

    tested = agent("gpu_last_test_timestamp_seconds", "gpu, stack")
    latest = {
        "gpu": Column("GPU", style={"custom.width": 400}),
        "stack": Column("Stack"),
        "pass": count("pass", {}),
        "fail": count("fail", COLOURED | steps("text", (1, "red"))),
        "unsupported": count("unsupported", {}),
        "skipped": count("skipped", {}),
        "tested": Column("Tested", f"1000 * {tested}", AGO),
    }

    def listing(title: str, metric: str, labels: str) -> Panel:
        columns = {label: Column(label.capitalize()) for label in labels.split(", ")}
        return table(title, columns, rows=agent(metric, labels), empty=UNSCRAPED, height=6)

    return [
        table("Latest results", latest, empty=UNSCRAPED, worst="Fail", width=24),
        listing("Failing cases", "gpu_failure_info", "case, class, blame, gpu, stack"),
        listing("Concerns", "agent_concern_info", "code, health, action, gpu"),
    ]


def numbered(query: str) -> str:
    """Gives each GPU's series its index."""
    return f"({query}) * on (gpu) group_left (index) topk by (gpu) (1, {agent('gpu_info', 'gpu, index')})"


def throttling() -> Panel:
    reasons = agent("gpu_throttle_info", "gpu, reason", 'reason!="idle"')
    none = f'label_replace(0 * {agent("gpu_info", "gpu")}, "reason", "none", "", "")'
    legends = {"GPU {{index}}: {{reason}}": numbered(f"{reasons} or on (gpu) {none}")}
    return timeline(
        "Throttling", legends, words(("free", "green"), ("throttled", "orange")), width=24
    )


def readings() -> list[Panel]:
    def each(title: str, metric: str, unit: str, where: str = "") -> Panel:
        return graph(title, {"GPU {{index}}": numbered(agent(metric, "gpu", where))}, unit=unit)

    def split(title: str, metric: str, label: str) -> Panel:
        query = numbered(agent(metric, f"gpu, {label}"))
        return graph(title, {"GPU {{index}}: {{" + label + "}}": query}, width=12)

    replays = f"max by (gpu) (rate(gpuvitals_gpu_pcie_replays_total{{{THIS}}}[$__rate_interval]))"
    times = agent("agent_case_seconds", "stack, case")
    return [
        each("Temperature", "gpu_temperature_celsius", "celsius", 'part="core"'),
        each("Power", "gpu_power_watts", "watt"),
        each("SM clock", "gpu_clock_hertz", "hertz", 'part="sm"'),
        each("Utilisation", "gpu_utilization_ratio", "percentunit"),
        each("Memory in use", "gpu_memory_used_bytes", "bytes"),
        each("Corrected ECC errors", "gpu_ecc_errors_total", "short", 'kind="corrected"'),
        each("PCIe lanes", "gpu_pcie_lanes", "short"),
        each("PCIe generation, which falls when idle", "gpu_pcie_generation", "short"),
        graph("PCIe replays a second", {"GPU {{index}}": numbered(replays)}),
        split("NVLinks", "gpu_nvlinks", "state"),
        split("Remapped rows", "gpu_remapped_rows", "kind"),
        throttling(),
        graph("Case times", {"{{case}} ({{stack}})": times}, unit="s", width=24),
    ]


def build() -> Json:
    either = '{__name__=~"gpuvitals_node_health|gpuvitals_agent_health"}'
    panels = [*by_collector(), row("From its agent, with --metrics"), *results(), *readings()]
    return board("node", __doc__, [choice("node", "Node", either)], panels)
