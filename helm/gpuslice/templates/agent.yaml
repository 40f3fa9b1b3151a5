{{- $v := include "gpuslice.values" . | fromJson }}
{{- $host := $v.host }}
{{- $driverMount := clean (printf "/host/%s" $host.driverRoot) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuslice.fullname" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "agent" dict) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuslice.selectorLabels" (list . "agent") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # A node must never have two agents, nor two plugins for one resource.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $v.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "gpuslice.labels" (list . "agent" $v.podLabels) | nindent 8 }}
      annotations:
        {{- mergeOverwrite (dict "kubectl.kubernetes.io/default-container" "agent") ($v.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "gpuslice.fullname" . }}
      # Only the plugin gets the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The driver names processes by their ids on the host.
      hostPID: true
      {{- include "gpuslice.scheduling" $v | nindent 6 }}
      {{- if $v.selinux.fileType }}
      initContainers:
        # New files take the label of their directory, and pods must be able to open those.
        - name: relabel
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [chcon, -R, -l, s0, -t, {{ quote $v.selinux.fileType }}, {{ quote $host.stateDir }}]
          securityContext: {readOnlyRootFilesystem: true, privileged: true}
          volumeMounts:
            - {name: state, mountPath: {{ quote $host.stateDir }}}
      {{- end }}
      containers:
        - name: agent
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-agent]
          args:
            - {{ printf "--state-dir=%s" $host.stateDir | quote }}
            - --metrics-address=:{{ $v.agent.port }}
            - --over-limit={{ $v.agent.overLimit }}
            - --without-slice={{ $v.agent.withoutSlice }}
            - --placement={{ $v.placement }}
            - --recovery-seconds={{ $v.health.recoverySeconds }}
            {{- if not (dig "compute" "fair" true $v) }}
            - --no-fair-compute
            {{- end }}
            {{- if $v.simulate }}
            - {{ printf "--simulate=%s" $v.simulate | quote }}
            {{- else }}
            - {{ printf "--driver-root=%s" $driverMount | quote }}
            {{- end }}
            {{- range $flag, $value := dict "growth-reserve" $v.growth.reserve "headroom" $v.agent.headroom "ignore-xids" $v.health.ignoreXids "imex-channels" $v.agent.imexChannels "imex-namespaces" $v.agent.imexNamespaces "only-gpus" $v.agent.gpus }}
            {{- if $value }}
            - --{{ $flag }}={{ $value }}
            {{- end }}
            {{- end }}
          ports:
            - {name: agent, containerPort: {{ $v.agent.port }}}
          {{- include "gpuslice.probes" "agent" | nindent 10 }}
          resources: {{- toYaml $v.agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $v.simulate }}
            allowPrivilegeEscalation: false
            # To signal tenants, and to use the files that they make in the simulated machine.
            capabilities: {drop: [ALL], add: [KILL, DAC_OVERRIDE]}
            seccompProfile: {type: RuntimeDefault}
            {{- else }}
            # Kubernetes has no other way to open device nodes that no plugin has handed out.
            privileged: true
            {{- end }}
          volumeMounts:
            # The ledger and the sockets.
            {{- include "gpuslice.stateMounts" $host.stateDir | nindent 12 }}
            {{- if not $v.simulate }}
            # The driver's libraries. A driver container mounts them after this pod has started.
            - {name: driver, mountPath: {{ quote $driverMount }}, readOnly: true, mountPropagation: HostToContainer}
            # Device nodes that are made after this pod has started.
            - {name: dev, mountPath: /dev}
            {{- end }}
        - name: plugin
          {{- include "gpuslice.image" . | nindent 10 }}
          command: [gpuslice-plugin]
          args:
            - {{ printf "--state-dir=%s" $host.stateDir | quote }}
            - --health-address=:{{ $v.plugin.port }}
            - --domain={{ $v.domain }}
            - --node-name=$(NODE_NAME)
            {{- if eq $v.mode "dra" }}
            - --mode=dra
            - --placement={{ $v.placement }}
            {{- end }}
            - --max-factor={{ $v.growth.maxFactor }}
            - --evict-after-seconds={{ $v.eviction.afterSeconds }}
            {{- if $v.growth.burst }}
            - --burst
            {{- end }}
            {{- range $key, $value := include "gpuslice.nodeSelector" $v | fromJson }}
            - {{ printf "--node-selector=%s=%s" $key $value | quote }}
            {{- end }}
            {{- if not $v.simulate }}
            - {{ printf "--driver-root=%s" $host.driverRoot | quote }}
            - --host-root=/host
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: plugin, containerPort: {{ $v.plugin.port }}}
          {{- include "gpuslice.probes" "plugin" | nindent 10 }}
          resources: {{- toYaml $v.plugin.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Root, since the kubelet's sockets and the state directory are root's, but no capability.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The agent's socket, and the shim that it installs for pods.
            {{- include "gpuslice.stateMounts" $host.stateDir | nindent 12 }}
            {{- if eq $v.mode "dra" }}
            # Where the kubelet finds DRA drivers.
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            {{- end }}
            # To register, and to read which container holds which memory.
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # To tell the container runtime what a container gets.
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- if not $v.simulate }}
            # To find the files and device nodes that it names there. It opens no device.
            - {name: driver, mountPath: {{ quote $driverMount }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote $host.stateDir }}, type: DirectoryOrCreate}
        {{- if eq $v.mode "dra" }}
        - name: registry
          hostPath: {path: {{ clean (printf "%s/plugins_registry" $host.kubeletDir) | quote }}, type: Directory}
        {{- end }}
        # The kubelet's --root-dir doesn't move this one.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ clean (printf "%s/pod-resources" $host.kubeletDir) | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ quote $host.cdiDir }}, type: DirectoryOrCreate}
        - name: api
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- if not $v.simulate }}
        - name: driver
          hostPath: {path: {{ quote $host.driverRoot }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- end }}
