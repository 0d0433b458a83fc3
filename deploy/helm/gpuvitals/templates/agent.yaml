{{- $name := include "gpuvitals.name" . }}
{{- $agent := .Values.agent }}
{{- if not .Values.stacks }}
{{- fail "there is nothing to test: nodes have no cuBLAS or cuDNN of their own, so list your jobs' images under `stacks`" }}
{{- end }}
{{- $seen := list }}
{{- range .Values.stacks }}
{{- if has .name $seen }}
{{- fail (printf "two stacks are called %s" .name) }}
{{- end }}
{{- $seen = append $seen .name }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuvitals.metadata" (list . "agent") | nindent 2 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "gpuvitals.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gpuvitals.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "gpuvitals.selector" (list . "agent") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        {{- if eq .Values.stackAccess "nri" }}
        {{- range .Values.stacks }}
        nvidia.cdi.k8s.io/container.stack-{{ .name }}: management.nvidia.com/gpu=all
        {{- end }}
        {{- end }}
    spec:
      {{- include "gpuvitals.pod" (list . "agent") | nindent 6 }}
      nodeSelector: {{ $agent.nodeSelector | default (dict "nvidia.com/gpu.present" "true") | toJson }}
      {{- if and (eq .Values.stackAccess "runtime") .Values.runtimeClassName }}
      runtimeClassName: {{ .Values.runtimeClassName | quote }}
      {{- end }}
      initContainers:
        - name: binary
          {{- include "gpuvitals.image" . | nindent 10 }}
          command: [cp, /usr/bin/gpuvitals, /.gpuvitals/bin/]
          securityContext: {{- include "gpuvitals.confined" . | nindent 12 }}
          volumeMounts:
            - {name: binary, mountPath: /.gpuvitals/bin}
      containers:
        # It takes nothing from NVIDIA's runtime, so it runs, and reports, when the driver does not.
        - name: agent
          {{- include "gpuvitals.image" . | nindent 10 }}
          args:
            - agent
            - --collector=https://{{ include "gpuvitals.collectorHost" . }}:7460
            - --join-token-file=/etc/gpuvitals/join/token
            - --state-dir=/var/lib/gpuvitals
            - --host-mount=/host
            - --kubelet=/run/pod-resources/kubelet.sock
            {{- range .Values.stacks }}
            - --sidecar={{ .name }}=/run/stacks/{{ .name }}/socket
            {{- end }}
            {{- if $agent.nodeCondition }}
            - --node-condition
            {{- end }}
            {{- if $agent.metrics }}
            - --metrics=0.0.0.0:7462
            {{- end }}
            {{- include "gpuvitals.flags" $agent.settings | indent 12 }}
          env:
            - {name: GPUVITALS_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- range $agent.env }}
            - {{ toJson . }}
            {{- end }}
          {{- if $agent.metrics }}
          ports: [{name: metrics, containerPort: 7462}]
          {{- end }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            # Kubernetes has no narrower way to open /dev/kmsg, which has the Xids.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: join, mountPath: /etc/gpuvitals/join, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuvitals}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: pod-resources, mountPath: /run/pod-resources, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.stacks }}
            - {name: socket-{{ .name }}, mountPath: /run/stacks/{{ .name }}, readOnly: true}
            {{- end }}
            {{- if $agent.nodeCondition }}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
        {{- range .Values.stacks }}
        {{- include "gpuvitals.sidecar" (list $ .) | nindent 8 }}
        {{- end }}
      volumes:
        # Naming the key holds the pod back until the collector has put it there.
        - name: join
          secret: {secretName: {{ $name }}-join, defaultMode: 256, items: [{key: token, path: token}]}
        - name: state
          hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /, type: Directory}
        # The folder, because a restarted kubelet makes a new socket.
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $agent.kubeletDir | quote }}, type: Directory}
        {{- if eq .Values.stackAccess "runtime" }}
        - {name: all-gpus, hostPath: {path: /dev/null, type: CharDevice}}
        {{- end }}
        - {name: binary, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.stacks }}
        - {name: socket-{{ .name }}, emptyDir: {}}
        - {name: tmp-{{ .name }}, emptyDir: {}}
        {{- end }}
        {{- if $agent.nodeCondition }}
        {{- include "gpuvitals.accountVolume" . | nindent 8 }}
        {{- end }}
