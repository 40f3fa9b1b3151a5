{{- define "gpuslice.name" -}}
{{ .Values.nameOverride | default "" | trim | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the longest suffix that is added to it. */}}
{{- define "gpuslice.fullname" -}}
{{- $name := include "gpuslice.name" . }}
{{- $usual := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default "" | trim | default $usual | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "gpuslice.selectorLabels" -}}
app.kubernetes.io/name: {{ include "gpuslice.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a component, and further labels, which win. */}}
{{- define "gpuslice.labels" -}}
{{- $root := first . }}
{{- $labels := include "gpuslice.selectorLabels" (initial .) | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") }}
{{- mergeOverwrite $labels (last . | default dict) | toYaml }}
{{- end }}

{{- define "gpuslice.image" -}}
{{- $image := (include "gpuslice.values" . | fromJson).image }}
{{- $version := empty $image.digest | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Takes the values. The label that a node needs; empty if it needs none. */}}
{{- define "gpuslice.nodeLabel" -}}
{{ if and .requireNodeLabel (not .simulate) }}{{ .domain }}/enabled{{ end }}
{{- end }}

{{/* Takes a dictionary, and gives its entries that aren't empty as YAML. */}}
{{- define "gpuslice.unlessEmpty" -}}
{{- $kept := dict }}
{{- range $key, $value := . }}{{ if $value }}{{ $_ := set $kept $key $value }}{{ end }}{{ end }}
{{- if $kept }}{{ toYaml $kept }}{{ end }}
{{- end }}

{{/* Takes the values. The labels of the nodes that gpuslice runs on, as JSON. */}}
{{- define "gpuslice.nodeSelector" -}}
{{- $selector := deepCopy (.nodeSelector | default dict) }}
{{- with include "gpuslice.nodeLabel" . }}{{ $_ := set $selector . "true" }}{{ end }}
{{- toJson $selector }}
{{- end }}

{{/* Takes the values. Only the plugin removes its taint, so it must be able to start under it. */}}
{{- define "gpuslice.tolerations" -}}
{{ append (.tolerations | default list) (dict "key" (print .domain "/unavailable") "operator" "Exists") | toJson }}
{{- end }}

{{/* Takes the values. The part of a pod's spec that is the same in every DaemonSet. */}}
{{- define "gpuslice.scheduling" -}}
{{- $spec := pick . "priorityClassName" "affinity" "imagePullSecrets" }}
{{- $_ := set $spec "tolerations" (include "gpuslice.tolerations" . | fromJsonArray) }}
{{- with .selinux.type }}{{ $_ := set $spec "securityContext" (dict "seLinuxOptions" (dict "type" . "level" "s0")) }}{{ end }}
{{- include "gpuslice.unlessEmpty" (set $spec "nodeSelector" (include "gpuslice.nodeSelector" . | fromJson)) }}
{{- end }}

{{/* Takes the values. Not empty if growth or claims are charged to ResourceQuotas. */}}
{{- define "gpuslice.chargesGrowth" -}}
{{ if or (eq .mode "dra") (and (not .growth.burst) (gt (float64 .growth.maxFactor) 1.0)) }}true{{ end }}
{{- end }}

{{/* Takes the values. Not empty if the plugin may evict pods. */}}
{{- define "gpuslice.evicts" -}}
{{ if and (ne .mode "dra") (ne .eviction.afterSeconds "0") }}true{{ end }}
{{- end }}

{{/* The version in which the cluster serves MutatingAdmissionPolicies; empty if it has none. */}}
{{- define "gpuslice.mutationVersion" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- $offline := and (not ($apis.Has "v1/Pod")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- if or $offline ($apis.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") }}v1
{{- else if $apis.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- end }}
{{- end }}

{{/* Not empty if the policies are installed. With no cluster to ask, Helm knows of no kind at all. */}}
{{- define "gpuslice.hasPolicies" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- $offline := and (not ($apis.Has "v1/Pod")) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $served := or $offline ($apis.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- if and $served (ne (toString .Values.admissionPolicies) "false") }}true{{ end }}
{{- end }}

{{/* Takes the root, the end of a policy's name, and more of its binding's spec. Ends inside the policy. */}}
{{- define "gpuslice.policy" -}}
{{- $root := first . }}
{{- $name := printf "%s-%s" (include "gpuslice.fullname" $root) (index . 1) }}
{{- $labels := include "gpuslice.labels" (list $root "admission" dict) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec: {{- merge (dict "policyName" $name "validationActions" (list "Deny")) (last .) | toYaml | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
{{- end }}

{{/* Takes a named port. The first start can wait five minutes for a slow driver. */}}
{{- define "gpuslice.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes the state directory, which must have its path on the host, since CDI specs name files in it. */}}
{{- define "gpuslice.stateMounts" -}}
- {name: state, mountPath: {{ quote . }}}
{{- if ne . "/var/lib/gpuslice" }}
# Where the gpuslice command looks.
- {name: state, mountPath: /var/lib/gpuslice}
{{- end }}
{{- end }}
