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
  # The plugin reads its node's pods, annotates them, and gives a deadline to one that can't start.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  # It tells their owners what happened,
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # and labels and taints its node.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  # OpenShift lets only such accounts have privileged pods and host paths.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
  {{- if eq $v.mode "dra" }}
  # It publishes its node's GPUs, and reads what the scheduler has allocated.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list]}
  {{- end }}
  {{- if include "gpuslice.chargesGrowth" $v }}
  # It records growth on the namespace's quotas.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, patch]}
  {{- end }}
  {{- if include "gpuslice.evicts" $v }}
  # It evicts a pod that has waited too long, or that a more important one needs the room of,
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # once it knows that no Job will fail for it, and that the budgets allow all that it takes.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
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
