{{- /* A one-line request's claim comes from a template, which each namespace must have. */}}
{{- $v := include "gpuslice.values" . | fromJson }}
{{- if and (eq $v.mode "dra") (include "gpuslice.mutationVersion" .) }}
{{- $name := print (include "gpuslice.fullname" .) "-templates" }}
{{- $labels := include "gpuslice.labels" (list . "templates" dict) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [{{ $v.domain }}], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], resourceNames: [{{ $v.domain }}], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuslice.selectorLabels" (list . "templates") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuslice.labels" (list . "templates" $v.podLabels) | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson ($v.imagePullSecrets | default list) }}
      tolerations: {{ include "gpuslice.tolerations" $v }}
      containers:
        - name: templates
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-plugin, --keep-templates, --domain={{ $v.domain }}]
          resources: {{- toYaml $v.plugin.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
