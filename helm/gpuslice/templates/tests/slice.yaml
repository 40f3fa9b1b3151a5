{{- $v := include "gpuslice.values" . | fromJson -}}
# `helm test`: an unprivileged pod asks for 2 GiB, sees that much, can use it, and gets no more.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "gpuslice.fullname" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuslice.labels" (list . "test" dict) | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # It stays, for --logs, until the next test.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "gpuslice.unlessEmpty" (pick $v "tolerations" "imagePullSecrets") | nindent 2 }}
  containers:
    - name: test
      {{- include "gpuslice.image" . | nindent 6 }}
      command:
        - sh
        - -ec
        - |
          said=$(/usr/local/libexec/gpuslice/tenant \
            info 'alloc a 64' 'fill a 7' 'check a 7' 'alloc b 2048' 2>&1) || true
          echo "$said"
          for line in 'info: total=2147483648 ' 'check a 7: ok' 'alloc b 2048: CUDA_ERROR_OUT_OF_MEMORY'; do
            echo "$said" | grep -qF "$line" || { echo "FAILED: expected '$line'"; exit 1; }
          done
          echo "The slice has 2 GiB, holds data, and refuses more."
      resources:
        limits:
          {{ $v.domain }}/memory-gib: 2
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
