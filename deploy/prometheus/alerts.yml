# Each runbook_url leads to the manual that the packages install. To use a copy on the web, see
# docs/guides/operate/alerts.md#prometheus-rules.
#
# Collectors that share a database all tell of the whole fleet, so each rule first takes the
# labels that tell them apart away. A critical alert is for a node to drain or a rollout to stop.
# Advisories, acknowledged findings and silenced nodes raise none.
#
# An alert about several nodes names the first ten in its description. It looks them up by its own
# labels, so that fleets which share a Prometheus stay apart.
groups:
  - name: gpuvitals-findings
    rules:
      - alert: GpuvitalsBadUpgrade
        expr: |
          max without (instance, pod, service_instance_id) (
            gpuvitals_finding_attention{cause="upgrade", status="confirmed", kind!="numerics-changed"}
          ) == 1
        labels:
          severity: critical
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsbadupgrade
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}{{ $labels.subject }} does harm: {{ $labels.kind }}'
          description: |-
            Stop the rollout. For the evidence, run `gpuvitals regressions {{ $labels.finding }}`.
            {{- $own := printf "simulated=%q" $labels.simulated }}
            {{- range $name, $value := $labels }}{{ if not (match "^(cause|kind|status|subject)$" $name) }}{{ $own = printf "%s,%s=%q" $own $name $value }}{{ end }}{{ end }}
            {{- range $at, $it := printf "group by (node) (gpuvitals_node_finding_info{%s})" $own | query | sortByLabel "node" }}
            {{- if eq $at 0 }} Nodes: {{ $it.Labels.node }}{{ else if lt $at 10 }}, {{ $it.Labels.node }}{{ else if eq $at 10 }} and more{{ end }}
            {{- end }}

      - alert: GpuvitalsFinding
        expr: |
          max without (instance, pod, service_instance_id, status) (gpuvitals_finding_attention) == 1
          unless
          max without (instance, pod, service_instance_id, status) (
            gpuvitals_finding_attention{cause="upgrade", status="confirmed", kind!="numerics-changed"}
          )
          unless ignoring (cause, kind, subject) (
            # All its nodes are silenced. An upgrade concerns other nodes too, so it is never muted.
            group without (instance, pod, service_instance_id, node) (gpuvitals_node_finding_info)
            unless group without (instance, pod, service_instance_id, node) (
              gpuvitals_node_finding_info
              unless ignoring (instance, pod, service_instance_id, finding, simulated) gpuvitals_node_silenced
            )
            unless ignoring (instance, pod, service_instance_id, cause, kind, status, subject) gpuvitals_finding_attention{cause="upgrade"}
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsfinding
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}{{ $labels.subject }}: {{ $labels.kind }}'
          description: |-
            For the evidence, run `gpuvitals regressions {{ $labels.finding }}`.
            {{- $own := printf "simulated=%q" $labels.simulated }}
            {{- range $name, $value := $labels }}{{ if not (match "^(cause|kind|status|subject)$" $name) }}{{ $own = printf "%s,%s=%q" $own $name $value }}{{ end }}{{ end }}
            {{- range $at, $it := printf "group by (node) (gpuvitals_node_finding_info{%s})" $own | query | sortByLabel "node" }}
            {{- if eq $at 0 }} Nodes: {{ $it.Labels.node }}{{ else if lt $at 10 }}, {{ $it.Labels.node }}{{ else if eq $at 10 }} and more{{ end }}
            {{- end }}

      - alert: GpuvitalsStoppedRolloutSpreads
        expr: |
          max without (instance, pod, service_instance_id, state) (gpuvitals_rollout_nodes{state="reached"})
          - max without (instance, pod, service_instance_id, state) (gpuvitals_rollout_nodes{state="reached"} offset 30m)
          > 0
          and max without (instance, pod, service_instance_id) (gpuvitals_rollout_verdict) == 2
          and max without (instance, pod, service_instance_id) (gpuvitals_rollout_verdict offset 1h) == 2
        labels:
          severity: critical
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsstoppedrolloutspreads
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}{{ $labels.component }} {{ $labels.version }} still spreads, though the gate says stop'
          description: 'Nodes that took it in the last 30 minutes: {{ $value }}. Find what is rolling it out.'

  - name: gpuvitals-nodes
    rules:
      # An agent's own word counts only where no collector has lately spoken of its node.
      - alert: GpuvitalsNodeFaulty
        expr: |
          (
            max without (instance, pod, service_instance_id, health, action) (gpuvitals_node_attention{health="faulty"}) == 1
            unless ignoring (instance, pod, service_instance_id, rack, simulated) gpuvitals_node_silenced
          )
          or (
            max without (instance, pod, service_instance_id) (gpuvitals_agent_health) == 4
            unless on (node) last_over_time(gpuvitals_node_health[1h])
            unless on (node) last_over_time(gpuvitals_node_silenced[10m])
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodefaulty
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}{{ $labels.node }} is faulty'
          description: Drain it. For the reasons and the action, run `gpuvitals nodes {{ $labels.node }}`.

      # The nodes that the next alerts count and name. A failed scrape or a restart must not start
      # their wait again, so while no collector speaks of the fleet, the last word stands for 10 minutes.
      - record: node:gpuvitals_trouble:group
        expr: |
          group without (instance, pod, service_instance_id, rack, action) (
            gpuvitals_node_attention{health=~"degraded|silent"} == 1
            or (
              last_over_time(gpuvitals_node_attention{health=~"degraded|silent"}[10m]) == 1
              unless ignoring (instance, pod, service_instance_id, node, rack, health, action) gpuvitals_nodes
            )
          )
          unless ignoring (instance, pod, service_instance_id, health, simulated) last_over_time(gpuvitals_node_silenced[10m])

      - record: node:gpuvitals_trouble:group
        expr: |
          group without (rack) (
            max without (instance, pod, service_instance_id, rack) (last_over_time(gpuvitals_node_health[10m])) == 1
            or (
              time() - max without (instance, pod, service_instance_id) (last_over_time(gpuvitals_node_last_test_timestamp_seconds[10m])) > 7 * 86400
              and max without (instance, pod, service_instance_id, rack) (last_over_time(gpuvitals_node_health[10m])) == 0
            )
          )
          unless ignoring (instance, pod, service_instance_id, simulated) last_over_time(gpuvitals_node_silenced[10m])
        labels:
          health: untested

      # One cause can touch thousands of nodes, so these give one alert for all.
      - alert: GpuvitalsNodesDegraded
        expr: count without (node, health) (node:gpuvitals_trouble:group{health="degraded"})
        for: 1h
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodesdegraded
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}Degraded nodes: {{ $value }}'
          description: |-
            For the reasons, run `gpuvitals nodes`.
            {{- $own := printf "simulated=%q" $labels.simulated }}
            {{- range $name, $value := $labels }}{{ $own = printf "%s,%s=%q" $own $name $value }}{{ end }}
            {{- range $at, $it := printf "node:gpuvitals_trouble:group{health='degraded',%s}" $own | query | sortByLabel "node" }}
            {{- if eq $at 0 }} Nodes: {{ $it.Labels.node }}{{ else if lt $at 10 }}, {{ $it.Labels.node }}{{ else if eq $at 10 }} and more{{ end }}
            {{- end }}

      - alert: GpuvitalsNodesSilent
        expr: count without (node, health) (node:gpuvitals_trouble:group{health="silent"})
        for: 30m
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodessilent
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}Nodes that have stopped reporting: {{ $value }}'
          description: |-
            Start their agents, or run `gpuvitals retire` for those that have left.
            {{- $own := printf "simulated=%q" $labels.simulated }}
            {{- range $name, $value := $labels }}{{ $own = printf "%s,%s=%q" $own $name $value }}{{ end }}
            {{- range $at, $it := printf "node:gpuvitals_trouble:group{health='silent',%s}" $own | query | sortByLabel "node" }}
            {{- if eq $at 0 }} Nodes: {{ $it.Labels.node }}{{ else if lt $at 10 }}, {{ $it.Labels.node }}{{ else if eq $at 10 }} and more{{ end }}
            {{- end }}

      - alert: GpuvitalsNodesUntested
        expr: count without (node, health) (node:gpuvitals_trouble:group{health="untested"})
        for: 1d
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsnodesuntested
          summary: '{{ if $labels.simulated }}[SIMULATED] {{ end }}Nodes that no recent test vouches for: {{ $value }}'
          description: |-
            Not tested is not passed. Free their GPUs, and run `gpuvitals retest`.
            {{- $own := printf "simulated=%q" $labels.simulated }}
            {{- range $name, $value := $labels }}{{ $own = printf "%s,%s=%q" $own $name $value }}{{ end }}
            {{- range $at, $it := printf "node:gpuvitals_trouble:group{health='untested',%s}" $own | query | sortByLabel "node" }}
            {{- if eq $at 0 }} Nodes: {{ $it.Labels.node }}{{ else if lt $at 10 }}, {{ $it.Labels.node }}{{ else if eq $at 10 }} and more{{ end }}
            {{- end }}

  - name: gpuvitals-collectors
    rules:
      - alert: GpuvitalsCollectorAbsent
        expr: |
          group without (instance, pod, service_instance_id) (last_over_time(gpuvitals_collector_storing[1d]))
          unless
          group without (instance, pod, service_instance_id) (gpuvitals_collector_storing)
        for: 5m
        labels:
          severity: critical
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalscollectorabsent
          summary: No gpuvitals collector can be scraped
          description: The other alerts are blind until one can. Agents keep their records meanwhile.

      # The second half lets go of a pod that has been replaced.
      - alert: GpuvitalsCollectorNotStoring
        expr: avg_over_time(gpuvitals_collector_storing[10m]) < 0.5 and gpuvitals_collector_storing
        for: 5m
        labels:
          severity: critical
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalscollectornotstoring
          summary: Collector {{ or $labels.instance $labels.service_instance_id }} cannot store records
          description: See its log, its disk and its database. Agents keep their records meanwhile.

      - alert: GpuvitalsAnalysisStale
        expr: |
          gpuvitals_collector_analysis_age_seconds > 300
          or (gpuvitals_collector_storing unless gpuvitals_collector_analysis_age_seconds)
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsanalysisstale
          summary: Collector {{ or $labels.instance $labels.service_instance_id }} has no recent analysis
          description: Its findings and gate verdicts are out of date. See its log.

      - alert: GpuvitalsDeliveryFailing
        expr: |
          label_replace(increase(gpuvitals_webhook_calls_total{outcome="failed"}[10m]), "to", "webhook", "", "") > 0
          or
          label_replace(increase(gpuvitals_otlp_pushes_total{outcome="failed", node=""}[10m]), "to", "OTLP endpoint", "", "") > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          runbook_url: file:///usr/share/doc/gpuvitals/docs/guides/operate/runbook.md#gpuvitalsdeliveryfailing
          summary: Collector {{ or $labels.instance $labels.service_instance_id }} cannot reach its {{ $labels.to }}
          description: Its log has the cause. It keeps trying.
