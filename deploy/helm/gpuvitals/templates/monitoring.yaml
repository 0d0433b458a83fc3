{{- $name := include "gpuvitals.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- if and $monitoring.serviceMonitor (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "gpuvitals.labelled" (list . "collector" $monitoring.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gpuvitals.selector" (list . "collector") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: {{ $name }}-read, key: token}
      tlsConfig:
        serverName: {{ include "gpuvitals.collectorHost" . }}
        ca:
          secret: {name: {{ $name }}-read, key: ca.crt}
---
{{- if .Values.agent.metrics }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "gpuvitals.labelled" (list . "agent" $monitoring.labels) | nindent 2 }}
spec:
  # The dashboards take one job for one fleet.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gpuvitals.selector" (list . "agent") | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
---
{{- end }}
{{- end }}
{{- if and $monitoring.alertRules (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpuvitals.labelled" (list . "alerts" $monitoring.labels) | nindent 2 }}
{{- $rules := .Files.Get "files/alerts.yml" | required "files/alerts.yml is missing" }}
{{- with $monitoring.manualUrl }}
{{- $rules = replace "file:///usr/share/doc/gpuvitals/docs" (trimSuffix "/" .) $rules }}
{{- end }}
spec: {{- $rules | nindent 2 }}
---
{{- end }}
{{- if $monitoring.dashboards }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuvitals.labelled" (list . "dashboards" $monitoring.dashboardLabels) | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  gpuvitals-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
