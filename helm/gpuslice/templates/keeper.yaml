{{- $v := include "gpuslice.values" . | fromJson }}
{{- $stateFlag := printf "--state-dir=%s" $v.host.stateDir | quote -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuslice.fullname" . }}-keeper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "keeper" dict) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuslice.selectorLabels" (list . "keeper") | nindent 6 }}
  # It holds the slices' memory while an upgrade restarts the agent, so it must not restart with it.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{- include "gpuslice.labels" (list . "keeper" $v.podLabels) | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
      serviceAccountName: {{ include "gpuslice.fullname" . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "gpuslice.scheduling" $v | nindent 6 }}
      containers:
        - name: keeper
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-keeper]
          args: [{{ $stateFlag }}]
          # A restart loses nothing while the agent runs, which fills the new keeper.
          livenessProbe:
            exec: {command: [gpuslice-keeper, --check, {{ $stateFlag }}]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources: {{- toYaml $v.keeper.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Root, since the state directory is root's. It is sent open files, so it needs no device.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # For its socket.
            - {name: state, mountPath: {{ quote $v.host.stateDir }}}
      volumes:
        - name: state
          hostPath: {path: {{ quote $v.host.stateDir }}, type: DirectoryOrCreate}
