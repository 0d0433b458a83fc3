# promtool test rules alerts.test.yml. Most series come from two collectors, a and b.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a bad upgrade warns while suspected, pages once confirmed, and stops when acknowledged but not when its nodes are silenced
    interval: 1m
    input_series:
      - series: gpuvitals_finding_attention{instance="a", finding="f", cause="upgrade", kind="slower", status="suspected", subject="driver 580"}
        values: 1x9 stale
      - series: gpuvitals_finding_attention{instance="b", finding="f", cause="upgrade", kind="slower", status="suspected", subject="driver 580"}
        values: 1x12 stale
      - series: gpuvitals_finding_attention{instance="a", finding="f", cause="upgrade", kind="slower", status="confirmed", subject="driver 580"}
        values: _x10 1x9 0x9
      - series: gpuvitals_finding_attention{instance="b", finding="f", cause="upgrade", kind="slower", status="confirmed", subject="driver 580"}
        values: _x13 1x6 0x9
      - { series: 'gpuvitals_node_finding_info{instance="a", finding="f", node="n1"}', values: 1x30 }
      - { series: 'gpuvitals_node_finding_info{instance="b", finding="f", node="n1"}', values: 1x30 }
      - { series: 'gpuvitals_node_finding_info{instance="b", finding="other", node="n2"}', values: 1x30 }
      - { series: 'gpuvitals_node_silenced{instance="a", node="n1"}', values: 1x30 }
    alert_rule_test:
      - eval_time: 8m
        alertname: GpuvitalsFinding
        exp_alerts:
          - exp_labels: { severity: warning, finding: f, cause: upgrade, kind: slower, subject: driver 580 }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsfinding
              summary: "driver 580: slower"
              description: "For the evidence, run `gpuvitals regressions f`. Nodes: n1"
      - { eval_time: 8m, alertname: GpuvitalsBadUpgrade }
      - { eval_time: 11m, alertname: GpuvitalsFinding }
      - eval_time: 15m
        alertname: GpuvitalsBadUpgrade
        exp_alerts:
          - exp_labels: { severity: critical, finding: f, cause: upgrade, kind: slower, status: confirmed, subject: driver 580 }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsbadupgrade
              summary: "driver 580 does harm: slower"
              description: "Stop the rollout. For the evidence, run `gpuvitals regressions f`. Nodes: n1"
    promql_expr_test:
      - { eval_time: 28m, expr: ALERTS }

  - name: changed bits page nobody, and simulated data says so
    interval: 1m
    input_series:
      - series: gpuvitals_finding_attention{finding="f", cause="upgrade", kind="numerics-changed", status="confirmed", subject="cudnn 9", simulated="true"}
        values: 1x10
    alert_rule_test:
      - { eval_time: 10m, alertname: GpuvitalsBadUpgrade }
      - eval_time: 10m
        alertname: GpuvitalsFinding
        exp_alerts:
          - exp_labels: { severity: warning, finding: f, cause: upgrade, kind: numerics-changed, subject: cudnn 9, simulated: "true" }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsfinding
              summary: "[SIMULATED] cudnn 9: numerics-changed"
              description: For the evidence, run `gpuvitals regressions f`.

  - name: old news and an acknowledged GPU raise nothing, whatever the node's agent says
    interval: 10m
    input_series:
      - series: gpuvitals_advisory_nodes{component="cudnn", version="9.14.0", class="wrong-result"}
        values: 900x12
      - series: gpuvitals_finding_attention{finding="f", cause="gpu", kind="wrong-result", status="confirmed"}
        values: 0x12
      - series: gpuvitals_node_health{node="n1"}
        values: 4x12
      - series: gpuvitals_agent_health{node="n1", instance="n1"}
        values: 4x12
    promql_expr_test:
      - { eval_time: 114m, expr: ALERTS }

  - name: only a rollout that spreads well after its stop is reported
    interval: 1m
    input_series:
      - series: gpuvitals_rollout_verdict{instance="a", component="driver", version="580"}
        values: 1x30 2x120
      - series: gpuvitals_rollout_nodes{instance="a", component="driver", version="580", state="reached"}
        values: 0+1x40 40x59 45x49
      - series: gpuvitals_rollout_nodes{instance="b", component="driver", version="580", state="reached"}
        values: 0+1x40 40x59 45x49
    alert_rule_test:
      - { eval_time: 40m, alertname: GpuvitalsStoppedRolloutSpreads }
      - { eval_time: 95m, alertname: GpuvitalsStoppedRolloutSpreads }
      - eval_time: 105m
        alertname: GpuvitalsStoppedRolloutSpreads
        exp_alerts:
          - exp_labels: { severity: critical, component: driver, version: "580" }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsstoppedrolloutspreads
              summary: driver 580 still spreads, though the gate says stop
              description: "Nodes that took it in the last 30 minutes: 5. Find what is rolling it out."

  - name: a faulty node pages once, also where there is no collector
    interval: 1m
    input_series:
      - series: gpuvitals_node_attention{instance="a", pod="a", node="n1", health="faulty", action="reset"}
        values: 1x5
      - series: gpuvitals_node_attention{instance="b", pod="b", node="n1", health="faulty", action="replace"}
        values: 1x5
      - series: gpuvitals_agent_health{instance="n2", node="n2"}
        values: 4x5
      - series: gpuvitals_agent_health{instance="n3", node="n3"}
        values: 1x5
    alert_rule_test:
      - eval_time: 5m
        alertname: GpuvitalsNodeFaulty
        exp_alerts:
          - exp_labels: { severity: critical, node: n1 }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodefaulty
              summary: n1 is faulty
              description: Drain it. For the reasons and the action, run `gpuvitals nodes n1`.
          - exp_labels: { severity: critical, node: n2 }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodefaulty
              summary: n2 is faulty
              description: Drain it. For the reasons and the action, run `gpuvitals nodes n2`.

  - name: degraded and silent nodes are counted once each
    interval: 1m
    input_series:
      - series: gpuvitals_node_attention{instance="a", node="n1", rack="r1", health="degraded"}
        values: 1x70
      - series: gpuvitals_node_attention{instance="b", node="n1", rack="r1", health="degraded"}
        values: 1x70
      - series: gpuvitals_node_attention{instance="a", node="n2", rack="r2", health="degraded"}
        values: 1x70
      - series: gpuvitals_node_attention{instance="a", node="n3", health="silent"}
        values: 1x70
      - series: gpuvitals_node_attention{instance="b", node="n3", health="silent"}
        values: 1x70
    alert_rule_test:
      - { eval_time: 20m, alertname: GpuvitalsNodesSilent }
      - eval_time: 70m
        alertname: GpuvitalsNodesDegraded
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodesdegraded
              summary: "Degraded nodes: 2"
              description: "For the reasons, run `gpuvitals nodes`. Nodes: n1, n2"
      - eval_time: 70m
        alertname: GpuvitalsNodesSilent
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodessilent
              summary: "Nodes that have stopped reporting: 1"
              description: "Start their agents, or run `gpuvitals retire` for those that have left. Nodes: n3"

  - name: a storm names ten nodes, and only those of its own fleet
    interval: 5m
    input_series:
      - { series: 'gpuvitals_node_attention{cluster="east", node="n12", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n11", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n10", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n09", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n08", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n07", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n06", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n05", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n04", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n03", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n02", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="east", node="n01", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="west", node="a", health="silent"}', values: 1x8 }
      - { series: 'gpuvitals_node_attention{cluster="west", node="b", health="silent", simulated="true"}', values: 1x8 }
      - { series: 'gpuvitals_node_silenced{cluster="west", node="n01"}', values: 1x8 }
    alert_rule_test:
      - eval_time: 35m
        alertname: GpuvitalsNodesSilent
        exp_alerts:
          - exp_labels: { severity: warning, cluster: east }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodessilent
              summary: "Nodes that have stopped reporting: 12"
              description: "Start their agents, or run `gpuvitals retire` for those that have left. Nodes: n01, n02, n03, n04, n05, n06, n07, n08, n09, n10 and more"
          - exp_labels: { severity: warning, cluster: west }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodessilent
              summary: "Nodes that have stopped reporting: 1"
              description: "Start their agents, or run `gpuvitals retire` for those that have left. Nodes: a"
          - exp_labels: { severity: warning, cluster: west, simulated: "true" }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodessilent
              summary: "[SIMULATED] Nodes that have stopped reporting: 1"
              description: "Start their agents, or run `gpuvitals retire` for those that have left. Nodes: b"

  - name: silenced nodes raise nothing until the silence ends
    interval: 1m
    input_series:
      - { series: 'gpuvitals_node_silenced{job="fleet", instance="a", node="n1"}', values: 1x30 stale }
      - { series: 'gpuvitals_node_silenced{job="fleet", instance="a", node="n2"}', values: 1x30 stale }
      - { series: 'gpuvitals_node_silenced{job="fleet", instance="a", node="n3"}', values: 1x30 stale }
      - { series: 'gpuvitals_node_silenced{job="fleet", instance="a", node="n4"}', values: 1x30 stale }
      - { series: 'gpuvitals_node_silenced{job="fleet", instance="a", node="n5"}', values: 1x30 stale }
      - { series: 'gpuvitals_node_attention{job="fleet", instance="b", node="n1", rack="r", health="faulty"}', values: 1x50 }
      - { series: 'gpuvitals_node_attention{job="fleet", instance="a", node="n2", rack="r", health="degraded"}', values: 0x30 1x19 }
      - { series: 'gpuvitals_node_attention{job="fleet", instance="a", node="n3", rack="r", health="silent"}', values: 0x30 1x19 }
      - { series: 'gpuvitals_node_health{job="fleet", instance="a", node="n4", rack="r"}', values: 1x50 }
      - { series: 'gpuvitals_agent_health{job="agents", instance="n5", node="n5"}', values: 4x50 }
      - { series: 'gpuvitals_finding_attention{job="fleet", instance="a", finding="f", cause="gpu", kind="failure", status="confirmed", subject="g"}', values: 1x50 }
      - { series: 'gpuvitals_node_finding_info{job="fleet", instance="a", finding="f", node="n1"}', values: 1x50 }
    promql_expr_test:
      - { eval_time: 30m, expr: 'count_over_time(ALERTS[30m])' }
      - eval_time: 50m
        expr: count by (alertname) (ALERTS)
        exp_samples:
          - { labels: '{alertname="GpuvitalsFinding"}', value: 1 }
          - { labels: '{alertname="GpuvitalsNodeFaulty"}', value: 2 }
          - { labels: '{alertname="GpuvitalsNodesDegraded"}', value: 1 }
          - { labels: '{alertname="GpuvitalsNodesSilent"}', value: 1 }
          - { labels: '{alertname="GpuvitalsNodesUntested"}', value: 1 }

  - name: a rack's finding is raised while one of its nodes is not silenced
    interval: 1m
    input_series:
      - { series: 'gpuvitals_finding_attention{finding="f", cause="rack"}', values: 1x20 }
      - { series: 'gpuvitals_node_finding_info{finding="f", node="n1"}', values: 1x20 }
      - { series: 'gpuvitals_node_finding_info{finding="f", node="n2"}', values: 1x20 }
      - { series: 'gpuvitals_node_silenced{node="n1"}', values: 1x20 }
      - { series: 'gpuvitals_node_silenced{node="n2"}', values: _x10 1x10 }
    promql_expr_test:
      - { eval_time: 9m, expr: count(ALERTS), exp_samples: [{ labels: "{}", value: 1 }] }
      - { eval_time: 10m, expr: ALERTS }

  - name: a restart under a new name starts no wait again, and a recovery ends an alert at once
    interval: 1m
    input_series:
      - series: gpuvitals_nodes{instance="old", health="healthy"}
        values: 5x20 stale
      - series: gpuvitals_node_attention{instance="old", node="n1", health="degraded"}
        values: 1x20 stale
      - series: gpuvitals_node_attention{instance="old", node="n2", health="silent"}
        values: 1x20 stale
      - series: gpuvitals_nodes{instance="new", health="healthy"}
        values: _x26 5x50
      - series: gpuvitals_node_attention{instance="new", node="n1", health="degraded"}
        values: _x26 1x36 stale
      - series: gpuvitals_node_attention{instance="new", node="n2", health="silent"}
        values: _x26 1x9 stale
    promql_expr_test:
      - eval_time: 31m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="GpuvitalsNodesSilent"}', value: 1 }]
      - eval_time: 61m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="GpuvitalsNodesDegraded"}', value: 1 }]
      - { eval_time: 63m, expr: ALERTS }

  - name: a node that was never tested, or not for a week, has not passed, though a scrape fails
    interval: 4m
    input_series:
      - series: gpuvitals_node_health{instance="a", node="never", rack="r1"}
        values: 1x200 stale 1x200
      - series: gpuvitals_node_health{instance="b", node="never", rack="r1"}
        values: 1x200 stale 1x200
      - series: gpuvitals_node_health{node="stale", rack="r1"}
        values: 0x200 stale 0x200
      - series: gpuvitals_node_last_test_timestamp_seconds{node="stale"}
        values: -700000x200 stale -700000x200
      - series: gpuvitals_node_health{node="fresh"}
        values: 0x400
      - series: gpuvitals_node_last_test_timestamp_seconds{node="fresh"}
        values: 0x400
    alert_rule_test:
      - eval_time: 25h
        alertname: GpuvitalsNodesUntested
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodesuntested
              summary: "Nodes that no recent test vouches for: 2"
              description: "Not tested is not passed. Free their GPUs, and run `gpuvitals retest`. Nodes: never, stale"

  - name: only the loss of the last collector pages
    interval: 1m
    input_series:
      - series: gpuvitals_collector_storing{job="fleet", instance="a"}
        values: 1x5 stale
      - series: gpuvitals_collector_storing{job="fleet", instance="b"}
        values: 1x30 stale
    alert_rule_test:
      - { eval_time: 25m, alertname: GpuvitalsCollectorAbsent }
      - eval_time: 40m
        alertname: GpuvitalsCollectorAbsent
        exp_alerts:
          - exp_labels: { severity: critical, job: fleet }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalscollectorabsent
              summary: No gpuvitals collector can be scraped
              description: The other alerts are blind until one can. Agents keep their records meanwhile.

  - name: a pod that is replaced raises nothing
    interval: 1m
    input_series:
      - series: gpuvitals_collector_storing{service_instance_id="old"}
        values: 1x10 0x2 stale
      - series: gpuvitals_collector_analysis_age_seconds{service_instance_id="old"}
        values: 1x13 stale
      - series: gpuvitals_collector_storing{service_instance_id="new"}
        values: _x16 1x20
      - series: gpuvitals_collector_analysis_age_seconds{service_instance_id="new"}
        values: _x17 1x20
    promql_expr_test:
      - { eval_time: 35m, expr: 'count_over_time(ALERTS{alertstate="firing"}[35m])' }

  - name: a collector's own troubles name it, whether it is scraped or pushes
    interval: 1m
    input_series:
      - series: gpuvitals_collector_storing{instance="a"}
        values: 1x10 0x20
      - series: gpuvitals_collector_storing{instance="b"}
        values: 1x20 0 1x9
      - series: gpuvitals_collector_analysis_age_seconds{instance="a"}
        values: 0+60x30
      - series: gpuvitals_collector_analysis_age_seconds{instance="b"}
        values: 20x30
      - series: gpuvitals_webhook_calls_total{service_instance_id="a", outcome="failed"}
        values: 0+1x30
      - series: gpuvitals_otlp_pushes_total{instance="a", outcome="failed"}
        values: 0 1x30
    alert_rule_test:
      - eval_time: 30m
        alertname: GpuvitalsCollectorNotStoring
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalscollectornotstoring
              summary: Collector a cannot store records
              description: See its log, its disk and its database. Agents keep their records meanwhile.
      - eval_time: 30m
        alertname: GpuvitalsAnalysisStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsanalysisstale
              summary: Collector a has no recent analysis
              description: Its findings and gate verdicts are out of date. See its log.
      - eval_time: 30m
        alertname: GpuvitalsDeliveryFailing
        exp_alerts:
          - exp_labels: { severity: warning, service_instance_id: a, outcome: failed, to: webhook }
            exp_annotations:
              runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsdeliveryfailing
              summary: Collector a cannot reach its webhook
              description: Its log has the cause. It keeps trying.
