{{- $v := include "gpuslice.values" . | fromJson }}
{{- $name := include "gpuslice.fullname" . -}}
# Lists each node's agent and plugin for Prometheus to find.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "agent" dict) | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "gpuslice.selectorLabels" (list . "agent") | nindent 4 }}
  ports:
    - {name: agent, port: {{ $v.agent.port }}, targetPort: agent}
    - {name: plugin, port: {{ $v.plugin.port }}, targetPort: plugin}
{{- if $v.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "agent" $v.metrics.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuslice.selectorLabels" (list . "agent") | nindent 6 }}
  endpoints:
    {{- range list "agent" "plugin" }}
    - port: {{ . }}
      interval: {{ $v.metrics.serviceMonitor.interval }}
      # A slice's namespace, pod and container are its tenant's, and not the agent's own.
      honorLabels: true
      # The alerts and the dashboard rely on these two.
      relabelings:
        - {action: replace, targetLabel: job, replacement: gpuslice}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
    {{- end }}
{{- end }}
{{- if $v.metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "agent" $v.metrics.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    {{- range list "alerts" "chargeback" }}
    {{- ($.Files.Get (printf "files/%s.yaml" .) | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
{{- if $v.metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "agent" $v.metrics.dashboard.labels) | nindent 4 }}
data:
  gpuslice.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
