{{- $v := include "gpuslice.values" . | fromJson }}
{{- if eq $v.mode "dra" }}
{{- $apis := .Capabilities.APIVersions }}
{{- if and ($apis.Has "v1/Pod") (not ($apis.Has "resource.k8s.io/v1")) }}
{{- fail "mode is dra, which needs Kubernetes 1.34 or later; use deviceplugin" }}
{{- end -}}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $v.domain }}
  labels: {{- include "gpuslice.labels" (list . "agent" dict) | nindent 4 }}
spec:
  selectors:
    # Placeholders have no UUID, and a GPU that takes no claim just now has no memory.
    - cel:
        expression: >-
          device.driver == '{{ $v.domain }}' && 'uuid' in device.attributes['{{ $v.domain }}']
          && device.capacity['{{ $v.domain }}'].memory.isGreaterThan(quantity('0'))
{{- end }}
