{{/* Takes the root and a stack. The container holds no credential and asks for no GPU. */}}
{{- define "gpuvitals.sidecar" -}}
{{- $access := (first .).Values.stackAccess }}
{{- $stack := last . }}
{{- $env := dict "CUDA_CACHE_PATH" "/tmp/cuda" "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" }}
{{- $_ := set $env "NVIDIA_VISIBLE_DEVICES" (eq $access "runtime" | ternary "all" "void") }}
{{- $context := include "gpuvitals.confined" . | fromYaml }}
{{- if eq $access "privileged" }}
{{- $context = dict "privileged" true "runAsUser" 0 "readOnlyRootFilesystem" true }}
{{- end -}}
- name: stack-{{ $stack.name }}
  image: {{ quote $stack.image }}
  {{- with $stack.imagePullPolicy }}
  imagePullPolicy: {{ . }}
  {{- end }}
  terminationMessagePolicy: FallbackToLogsOnError
  command:
    - /.gpuvitals/bin/gpuvitals
    - sidecar
    - --socket=/.gpuvitals/run/socket
    - {{ printf "--image=%s" $stack.image | quote }}
    {{- with $stack.path }}
    - {{ printf "--stack=%s" . | quote }}
    {{- end }}
    {{- if eq $access "privileged" }}
    - --host-mount=/.gpuvitals/host
    {{- end }}
  env:
    {{- range $name, $value := mergeOverwrite $env ($stack.env | default dict) }}
    - {name: {{ quote $name }}, value: {{ include "gpuvitals.word" $value | quote }}}
    {{- end }}
  resources: {{ $stack.resources | default (dict "requests" (dict "cpu" "100m" "memory" "64Mi")) | toJson }}
  securityContext: {{ mergeOverwrite $context ($stack.securityContext | default dict) | toJson }}
  volumeMounts:
    - {name: binary, mountPath: /.gpuvitals/bin, readOnly: true}
    - {name: socket-{{ $stack.name }}, mountPath: /.gpuvitals/run}
    - {name: tmp-{{ $stack.name }}, mountPath: /tmp}
    {{- if and (eq $access "runtime") (eq (toString $env.NVIDIA_VISIBLE_DEVICES) "all") }}
    # Asks for every GPU where the runtime ignores the variable in unprivileged pods, as Bottlerocket's does.
    - {name: all-gpus, mountPath: /var/run/nvidia-container-devices/all, readOnly: true}
    {{- end }}
    {{- if eq $access "privileged" }}
    - {name: host, mountPath: /.gpuvitals/host, readOnly: true, mountPropagation: HostToContainer}
    {{- end }}
{{- end }}
