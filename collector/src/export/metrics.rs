//! Every metric of the collector. None has a series per GPU per case. A node has at most five, and
//! the limits of all the others come to less than 100,000.

const ONE_A_NODE: usize = usize::MAX;
pub(super) const GPUS_SHOWN: usize = 20;
const FINDINGS_SHOWN: usize = 2000;
const ROLLOUTS_SHOWN: usize = 200;

gpuvitals_telemetry::metrics! {
    /// Nodes in service, by health.
    Gauge NODES = gpuvitals_nodes{health, simulated} <= 10;
    /// Nodes that run a version, in any stack.
    Gauge VERSION_NODES = gpuvitals_version_nodes{component, version, gpu_model, simulated} <= 3000;
    /// Nodes on which a case has failed and not passed since, by whom the node blames.
    Gauge FAILING_NODES = gpuvitals_failing_nodes{class, blame, simulated} <= 150;

    /// A node's health: 0 healthy, 1 untested, 2 degraded, 3 silent, 4 faulty.
    Gauge NODE_HEALTH = gpuvitals_node_health{node, rack, simulated} <= ONE_A_NODE;
    /// A node that an operator has silenced.
    Gauge NODE_SILENCED = gpuvitals_node_silenced{node, simulated} <= ONE_A_NODE;
    /// The time that one of the slowest GPUs takes, over that of its peers.
    Gauge GPU_SLOWER = gpuvitals_gpu_slower_ratio{node, gpu, gpu_model, index, pci, simulated} <= GPUS_SHOWN;
    /// A node that is degraded or worse for a reason that nobody has acknowledged, and not silenced.
    Gauge NODE_ATTENTION = gpuvitals_node_attention{node, rack, health, action, simulated}
        <= ONE_A_NODE;
    /// A node's GPU model and node-wide versions.
    Gauge NODE_INFO = gpuvitals_node_info{node, gpu_model, driver, kernel, vbios, simulated}
        <= ONE_A_NODE;
    /// The last test of the node's GPU that has waited longest. Absent if one was never tested.
    Gauge NODE_TESTED = gpuvitals_node_last_test_timestamp_seconds{node, simulated} <= ONE_A_NODE;
    /// When the node's agent was last heard from.
    Gauge NODE_HEARD = gpuvitals_node_last_heard_timestamp_seconds{node, simulated} <= ONE_A_NODE;
    /// The main versions of a node's stack.
    Gauge NODE_STACK = gpuvitals_node_stack_info{node, stack, cudart, cublas, cudnn, simulated}
        <= 30_000;
    /// The health of a GPU that is degraded or worse on its own account.
    Gauge NODE_GPU = gpuvitals_node_gpu_health{node, gpu, action, simulated} <= 5000;
    /// When a node last logged an Xid or SXid, within the last week.
    Gauge NODE_XID = gpuvitals_node_last_xid_timestamp_seconds{node, kind, code, simulated}
        <= 10_000;
    /// An open finding that affects a node.
    Gauge NODE_FINDING = gpuvitals_node_finding_info{node, finding, simulated} <= 12_000;

    /// Findings by state: confirmed, suspected, acknowledged or recovered.
    Gauge FINDINGS = gpuvitals_findings{state, simulated} <= 8;
    /// An open finding: 1 while it needs attention, 0 once it is acknowledged.
    Gauge FINDING_ATTENTION
        = gpuvitals_finding_attention{finding, cause, kind, status, subject, simulated}
        <= FINDINGS_SHOWN;
    /// The nodes that an open finding affects.
    Gauge FINDING_NODES = gpuvitals_finding_nodes{finding, simulated} <= FINDINGS_SHOWN;
    /// The effect on an open finding's worst case: 0.07 is 7% more time or memory.
    Gauge FINDING_EFFECT = gpuvitals_finding_effect_ratio{finding, simulated} <= FINDINGS_SHOWN;
    /// When an open finding first showed.
    Gauge FINDING_SINCE = gpuvitals_finding_start_timestamp_seconds{finding, simulated}
        <= FINDINGS_SHOWN;
    /// Nodes with a library version that has had a defect from its first run. No alarm.
    Gauge ADVISORY_NODES = gpuvitals_advisory_nodes{component, version, class, simulated} <= 300;

    /// The gate's verdict on a rollout: 0 go, 1 wait, 2 stop.
    Gauge ROLLOUT_VERDICT = gpuvitals_rollout_verdict{component, version, simulated}
        <= ROLLOUTS_SHOWN;
    /// Nodes that a rollout has reached, that still run it, and that remain on what it replaces.
    Gauge ROLLOUT_NODES = gpuvitals_rollout_nodes{component, version, state, simulated}
        <= 3 * ROLLOUTS_SHOWN;
    /// When the first node took a version.
    Gauge ROLLOUT_START
        = gpuvitals_rollout_start_timestamp_seconds{component, version, from, simulated}
        <= ROLLOUTS_SHOWN;
    /// A finding that names a rollout.
    Gauge ROLLOUT_FINDING = gpuvitals_rollout_finding_info{component, version, finding, simulated}
        <= 500;

    /// The median time of a case on the nodes that run a version now.
    Gauge CASE_TIME = gpuvitals_case_seconds{component, version, gpu_model, stack, case, simulated}
        <= 10_000;
    /// The median time of a case on the nodes that took a version, before and after.
    Gauge ROLLOUT_CASE_TIME
        = gpuvitals_rollout_case_seconds{component, version, gpu_model, stack, case, side, simulated}
        <= 8000;
    /// The median change in a case's time or memory on the nodes that took a version.
    Gauge ROLLOUT_CASE_CHANGE = gpuvitals_rollout_case_change_ratio{
        component, version, gpu_model, stack, case, measure, simulated
    } <= 8000;

    /// Records from nodes that this collector has stored.
    Counter RECORDS = gpuvitals_records_total{simulated} <= 2;
    /// Results in those records, by status.
    Counter RESULTS = gpuvitals_results_total{status, simulated} <= 8;
    /// Failed results in those records, by class.
    Counter FAILURES = gpuvitals_failures_total{class, simulated} <= 50;
    /// Xids and SXids in those records.
    Counter XIDS = gpuvitals_xids_total{kind, code, simulated} <= 810;
    /// Records from agents that this collector has refused for good.
    Counter REFUSED = gpuvitals_collector_refused_records_total{} <= 1;
    /// 1 while this collector can store records.
    Gauge STORING = gpuvitals_collector_storing{} <= 1;
    /// Agents that are connected to this collector.
    Gauge AGENTS = gpuvitals_collector_agents{} <= 1;
    /// The age of the analysis that these metrics come from.
    Gauge ANALYSIS_AGE = gpuvitals_collector_analysis_age_seconds{} <= 1;
    /// How long that analysis took.
    Gauge ANALYSIS_TIME = gpuvitals_collector_analysis_duration_seconds{} <= 1;
    /// Calls of the webhook, by whether they were delivered or failed.
    Counter WEBHOOK_CALLS = gpuvitals_webhook_calls_total{outcome} <= 2;
}
