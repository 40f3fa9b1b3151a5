{{- $simulate := trim .Values.simulate }}
{{- $host := .Values.host }}
{{- $driverRoot := clean $host.driverRoot }}
{{- $driverMount := clean (printf "/host/%s" $driverRoot) }}
{{- if eq (int .Values.agent.port) (int .Values.plugin.port) }}
{{- fail "agent.port and plugin.port must differ" }}
{{- end }}
{{- $nodeSelector := deepCopy (.Values.nodeSelector | default dict) }}
{{- with include "gpuslice.nodeLabel" . }}{{ $_ := set $nodeSelector . "true" }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuslice.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuslice.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuslice.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # A node must never have two agents, nor two plugins for one resource.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- include "gpuslice.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "gpuslice.fullname" . }}
      # Only the plugin gets the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The driver names processes by their ids on the host.
      hostPID: true
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $key, $value := dict "nodeSelector" $nodeSelector "affinity" .Values.affinity "tolerations" .Values.tolerations "imagePullSecrets" .Values.imagePullSecrets }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-agent]
          args:
            - {{ printf "--state-dir=%s" $host.stateDir | quote }}
            - --metrics-address=:{{ .Values.agent.port }}
            - --over-limit={{ .Values.agent.overLimit }}
            - --without-slice={{ .Values.agent.withoutSlice }}
            {{- if $simulate }}
            - {{ printf "--simulate=%s" $simulate | quote }}
            {{- else }}
            - {{ printf "--driver-root=%s" $driverMount | quote }}
            {{- end }}
            {{- range $flag, $value := dict "growth-reserve" .Values.growth.reserve "headroom" .Values.agent.headroom "imex-channels" .Values.agent.imexChannels "only-gpus" (join "," .Values.agent.gpus) }}
            {{- with trim (toString $value) }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.agent.port }}}
          {{- include "gpuslice.probes" "metrics" | nindent 10 }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $simulate }}
            allowPrivilegeEscalation: false
            # To signal tenants, and to use the files that they make in the simulated machine.
            capabilities: {drop: [ALL], add: [KILL, DAC_OVERRIDE]}
            {{- else }}
            # Kubernetes has no other way to open device nodes that no plugin has handed out.
            privileged: true
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $host.stateDir }}}
            {{- if not $simulate }}
            - {name: driver, mountPath: {{ quote $driverMount }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev}
            {{- end }}
        - name: plugin
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-plugin]
          args:
            - {{ printf "--state-dir=%s" $host.stateDir | quote }}
            - --health-address=:{{ .Values.plugin.port }}
            - --domain={{ .Values.domain }}
            - --node-name=$(NODE_NAME)
            - --max-factor={{ .Values.growth.maxFactor }}
            {{- if not $simulate }}
            - {{ printf "--driver-root=%s" $driverRoot | quote }}
            - --host-root=/host
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: plugin-health, containerPort: {{ .Values.plugin.port }}}
          {{- include "gpuslice.probes" "plugin-health" | nindent 10 }}
          resources: {{- toYaml .Values.plugin.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: {{ quote $host.stateDir }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- if not $simulate }}
            - {name: driver, mountPath: {{ quote $driverMount }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote $host.stateDir }}, type: DirectoryOrCreate}
        - name: device-plugins
          hostPath: {path: {{ clean (printf "%s/device-plugins" $host.kubeletDir) | quote }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ clean (printf "%s/pod-resources" $host.kubeletDir) | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ quote $host.cdiDir }}, type: DirectoryOrCreate}
        - name: api
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- if not $simulate }}
        - name: driver
          hostPath: {path: {{ quote $driverRoot }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- end }}
