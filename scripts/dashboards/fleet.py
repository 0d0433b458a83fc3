"""Is anything wrong, and why?"""

from grafana import Column, Json, Panel, choice, graph, row, stat, steps, table
from vocabulary import (
    AGO,
    COLOURED,
    HEALTH,
    HEALTH_WORDS,
    PERCENT,
    TO_NODE,
    TO_UPGRADE,
    VERDICT_WORDS,
    board,
    counted,
    findings,
    once,
    provenance,
    series,
    total,
)

STATUS = {"pass": "green", "fail": "red", "unsupported": "blue", "skipped": HEALTH["untested"]}


def summary() -> list[Panel]:
    def nodes(health: str) -> Panel:
        query = total("nodes", "", where=f'health="{health}"')
        return stat(health.capitalize(), query, steps("text", (1, HEALTH[health])))

    pressing = total("findings", "", "state", 'state=~"confirmed|suspected"')
    oldest = f"time() - min({once('node_last_test_timestamp_seconds', 'node')})"
    age = {"unit": "s", "decimals": 0, **steps("text", (7 * 86400, "yellow"))}
    return [
        stat("Findings", pressing, steps("green", (1, "red")), about="Open, not acknowledged."),
        *map(nodes, reversed(HEALTH)),
        stat("Oldest test", oldest, age, about="Of the GPU that has waited longest for another."),
        provenance("nodes"),
    ]


def rollouts() -> Panel:
    by = "component, version"
    started = once("rollout_start_timestamp_seconds", by)
    columns = {
        "component": Column("Component"),
        "version": Column("Version", style=TO_UPGRADE),
        "verdict": Column("Gate", once("rollout_verdict", by), VERDICT_WORDS | COLOURED),
        "running": Column("Running", once("rollout_nodes", by, 'state="running"')),
        "remaining": Column("Remaining", once("rollout_nodes", by, 'state="remaining"')),
        "started": Column("Started", f"1000 * {started}", AGO),
    }
    return table("Rollouts", columns, worst="Started")


def node_lists() -> list[Panel]:
    node = Column("Node", style=TO_NODE)
    # A silenced node's attention is 0, and it is listed all the same.
    attention = f"group by (node, rack, action) ({series('node_attention')})"
    health = f"{attention} * on (node) group_left () {once('node_health', 'node')}"
    silenced = f'label_replace({once("node_silenced", "node")}, "silenced", "yes", "", "")'
    health = f"{health} * on (node) group_left (silenced) {silenced} or on (node) {health}"
    sick = {
        "node": node,
        "rack": Column("Rack"),
        "state": Column("Health", f"topk(100, {health})", HEALTH_WORDS | COLOURED),
        "action": Column("Action"),
        "silenced": Column("Silenced"),
    }
    tested = once("node_last_test_timestamp_seconds", "node")
    never = f"{once('node_health', 'node')} * 0"
    when = AGO | {"mappings": [{"type": "value", "options": {"0": {"text": "never"}}}]}
    stale = {
        "node": node,
        "tested": Column("Last test", f"bottomk(20, 1000 * {tested} or {never})", when),
    }
    defects = {
        "component": Column("Component"),
        "version": Column("Version"),
        "class": Column("Class"),
        "nodes": Column("Nodes", total("advisory_nodes", "component, version, class")),
    }
    slower = once("gpu_slower_ratio", "node, index, pci, gpu_model, gpu") + " - 1"
    lagging = {
        "node": node,
        "index": Column("GPU"),
        "pci": Column("PCI address"),
        "gpu_model": Column("Model"),
        "slower": Column("Slower by", slower, PERCENT),
        "gpu": Column("UUID"),
    }
    old_news = "Defects that a library has had from its first run. They make no node unhealthy."
    return [
        table("Nodes that need someone", sick, worst="Health", about="The worst 100."),
        table(
            "GPUs that lag", lagging, worst="Slower by", about="The 20 furthest behind their peers."
        ),
        table("Longest without a test", stale, about="Not tested is not passed."),
        table("Advisories", defects, about=old_news),
    ]


def history() -> list[Panel]:
    versions = total("version_nodes", "version", "gpu_model", 'component="$component"')
    xids = f"{counted('xids_total', 'kind, code')} > 0"
    return [
        graph(
            "Nodes by health",
            {"{{health}}": total("nodes", "health")},
            stacked=True,
            colours=HEALTH,
            width=12,
        ),
        graph("Nodes by $component version", {"{{version}}": versions}, stacked=True, width=12),
        graph(
            "Results",
            {"{{status}}": counted("results_total", "status")},
            stacked=True,
            colours=STATUS,
        ),
        graph(
            "Nodes with failing cases",
            {"{{class}} ({{blame}})": total("failing_nodes", "class, blame")},
            about="By class, and by whom the node blames.",
        ),
        # A line would not show a lone point.
        graph("Xids", {"{{kind}} {{code}}": xids}, stacked=True, bars=True),
    ]


def hardware() -> list[Panel]:
    def each(metric: str, where: str = "") -> str:
        return f"gpuvitals_gpu_{metric}{{{where}}}" if where else f"gpuvitals_gpu_{metric}"

    def of_fleet(query: str, by: str = "") -> str:
        """Agents are a job of their own, so the fleet is chosen by the names of its nodes."""
        labels = ", ".join(filter(None, ["node, gpu", by]))
        return f"max by ({labels}) ({query}) and on (node) {series('node_health')}"

    def worst(title: str, query: str, about: str) -> Panel:
        by_node = f"topk(10, sum by (node) ({of_fleet(query)}))"
        return graph(title, {"{{node}}": by_node}, width=12, about=f"{about} The worst 10 nodes.")

    throttled = of_fleet(each("throttle_info", 'reason!="idle"'), "reason")
    none = f'label_replace(0 * group({of_fleet(each("info"))}), "reason", "none", "", "")'
    return [
        worst("NVLinks down", each("nvlinks", 'state="down"'), "Over all GPUs."),
        worst("PCIe replays", f"rate({each('pcie_replays_total')}[$__rate_interval])", "A second."),
        worst(
            "Remapped rows",
            each("remapped_rows", 'kind="uncorrected"'),
            "After uncorrected errors.",
        ),
        graph(
            "Throttled GPUs",
            {"{{reason}}": f"count by (reason) ({throttled}) or on () {none}"},
            width=12,
            about="By reason. A busy GPU at its power cap is normal.",
        ),
    ]


def collectors() -> list[Panel]:
    analysis = {
        "age": once("collector_analysis_age_seconds"),
        "duration": once("collector_analysis_duration_seconds"),
    }
    memory = f"{series('resident_memory_bytes')} and {series('collector_storing')}"
    # A collector that pushes may have only the second.
    name = "{{instance}}{{service_instance_id}}"
    return [
        graph("Connected agents", {name: series("collector_agents")}, stacked=True),
        graph("Analysis", analysis, unit="s", about="Of the slowest collector."),
        graph("Memory", {name: memory}, unit="bytes"),
    ]


def build() -> Json:
    component = choice("component", "Component", series("version_nodes"))
    component["current"] = {"text": "driver", "value": "driver"}
    panels = [*summary(), findings("Open findings"), rollouts(), *node_lists()]
    panels += [row("Over time"), *history(), row("From the agents, with --metrics"), *hardware()]
    panels += [row("Collectors"), *collectors()]
    return board("fleet", __doc__, [component], panels)
