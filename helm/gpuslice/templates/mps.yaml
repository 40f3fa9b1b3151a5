{{- $v := include "gpuslice.values" . | fromJson }}
{{- if and (dig "compute" "mps" "enabled" true $v) (not $v.simulate) }}
{{- $driverMount := clean (printf "/host/%s" $v.host.driverRoot) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuslice.fullname" . }}-mps
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "mps" dict) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuslice.selectorLabels" (list . "mps") | nindent 6 }}
  # The end of an MPS server is the end of its clients' CUDA contexts.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{- include "gpuslice.labels" (list . "mps" $v.podLabels) | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
      serviceAccountName: {{ include "gpuslice.fullname" . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # An MPS server knows its clients by their ids on the host.
      hostPID: true
      {{- include "gpuslice.scheduling" $v | nindent 6 }}
      containers:
        - name: mps
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-mps]
          args:
            - {{ printf "--state-dir=%s" $v.host.stateDir | quote }}
            - {{ printf "--driver-root=%s" $driverMount | quote }}
          resources: {{- dig "compute" "mps" "resources" dict $v | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # As for the agent, to open the GPUs.
          securityContext: {readOnlyRootFilesystem: true, privileged: true}
          volumeMounts:
            - {name: state, mountPath: {{ quote $v.host.stateDir }}}
            - {name: driver, mountPath: {{ quote $driverMount }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev}
      volumes:
        - name: state
          hostPath: {path: {{ quote $v.host.stateDir }}, type: DirectoryOrCreate}
        - name: driver
          hostPath: {path: {{ quote $v.host.driverRoot }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
{{- end }}
