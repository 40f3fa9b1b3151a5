{{- $v := include "gpuslice.values" . | fromJson }}
{{- $name := include "gpuslice.fullname" . }}
{{- $labels := include "gpuslice.labels" (list . "agent" dict) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  # The plugin reads the annotations of its node's pods,
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # and tells their owners what happened.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if ne $v.eviction.afterSeconds "0" }}
  # It evicts a pod that has waited too long for room on one GPU,
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # once the node's status shows the lower offer that keeps the replacement away.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # An eviction counts against a Job's backoffLimit, so it looks at the Job first.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
