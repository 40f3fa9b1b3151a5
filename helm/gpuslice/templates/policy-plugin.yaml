{{- /* RBAC can't narrow the plugin's rights to one node or to some keys. These do. */}}
{{- if include "gpuslice.hasPolicies" . }}
{{- $v := include "gpuslice.values" . | fromJson }}
{{- $isPlugin := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace (include "gpuslice.fullname" .) }}
{{- $node := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]" }}
{{- $label := print $v.domain "/eviction" }}
{{- include "gpuslice.policy" (list . "plugin" dict) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, pods, resourcequotas]}
  matchConditions:
    - {name: plugin, expression: {{ quote $isPlugin }}}
  variables:
    - {name: node, expression: {{ quote $node }}}
    - {name: kind, expression: request.kind.kind}
    - {name: now, expression: dyn(object)}
    - {name: was, expression: dyn(oldObject)}
    # Of each of these, the keys that differ.
    {{- range $name, $path := dict "metadata" "?metadata" "labels" "metadata.?labels" "annotations" "metadata.?annotations" "spec" "?spec" }}
    - name: {{ $name }}
      expression: >-
        [[variables.now.{{ $path }}.orValue({}), variables.was.{{ $path }}.orValue({})]].map(m,
        (m[0].map(k, k) + m[1].map(k, k)).filter(k, !(k in m[0] && k in m[1] && m[0][k] == m[1][k])))[0]
    {{- end }}
    - name: taints
      expression: >-
        [variables.now, variables.was].map(o, o.?spec.?taints.orValue([]).filter(t,
        !(t.key in ['{{ $v.domain }}/unavailable', '{{ $v.domain }}/crowded']) || t.effect == 'NoExecute'))
  validations:
    - expression: >-
        variables.kind == 'ResourceQuota' || variables.node != '' && variables.node ==
        (variables.kind == 'Node' ? request.name : variables.was.spec.?nodeName.orValue(''))
      reason: Forbidden
      message: the gpuslice plugin may change only its own node and that node's pods
    - expression: >-
        variables.metadata.all(k, k in ['labels', 'annotations', 'managedFields', 'generation', 'resourceVersion'])
        && variables.labels.all(k, variables.kind == 'Node' && k in
        ['{{ $v.domain }}/gpu-model', '{{ $v.domain }}/gpu-memory-gib', '{{ $v.domain }}/gpu-count', '{{ $v.domain }}/driver-version'])
        && variables.annotations.all(k, k.startsWith(variables.kind == 'ResourceQuota' ? 'growth.{{ $v.domain }}/' : 'status.{{ $v.domain }}/'))
        && variables.spec.all(k, k in ['taints', 'activeDeadlineSeconds'])
        && variables.taints[0] == variables.taints[1]
      reason: Forbidden
      message: the gpuslice plugin may change only its own keys
    - expression: >-
        variables.kind != 'Pod' || {{ if eq $v.mode "dra" }}has(variables.was.spec.resourceClaims) || {{ end }}(variables.was.spec.containers + variables.was.spec.?initContainers.orValue([]))
        .exists(c, c.?resources.?limits[?'{{ $v.domain }}/memory-gib'].hasValue())
      reason: Forbidden
      message: the gpuslice plugin may change only pods that ask for GPU memory
    - expression: >-
        variables.kind != 'ResourceQuota' || variables.annotations.all(k,
        variables.now.metadata.?annotations[?k].orValue(' on ' + variables.node).endsWith(' on ' + variables.node))
      reason: Forbidden
      message: the gpuslice plugin may charge only its own node's growth
{{- if eq $v.mode "dra" }}
---
{{ include "gpuslice.policy" (list . "devices" dict) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourceslices]}
  matchConditions:
    - {name: plugin, expression: {{ quote $isPlugin }}}
  validations:
    - expression: >-
        object.spec.driver == '{{ $v.domain }}' && has(object.spec.nodeName) && object.spec.nodeName == {{ $node }}
      reason: Forbidden
      message: the gpuslice plugin may publish only its own node's GPUs
{{- end }}
{{- if include "gpuslice.evicts" $v }}
---
# An Eviction doesn't name a node, so the next policy looks at every pod of the namespace. This one
# has the plugin label its Evictions, so that nobody else's pay for that.
{{ include "gpuslice.policy" (list . "label" dict) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - {name: plugin, expression: {{ quote $isPlugin }}}
  validations:
    - expression: object.metadata.?labels[?'{{ $label }}'].orValue('') == 'true'
      reason: Forbidden
      message: the gpuslice plugin's Evictions must have the label {{ $label }}=true
---
{{ include "gpuslice.policy" (list . "eviction" (dict
  "paramRef" (dict "selector" dict "parameterNotFoundAction" "Deny")
  "matchResources" (dict "objectSelector" (dict "matchLabels" (dict $label "true"))))) }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - {name: plugin, expression: {{ quote $isPlugin }}}
    - {name: victim, expression: params.metadata.name == request.name}
  validations:
    - expression: has(params.spec.nodeName) && params.spec.nodeName == {{ $node }}
      reason: Forbidden
      message: the gpuslice plugin may change only its own node and that node's pods
    - expression: >-
        (params.spec.containers + params.spec.?initContainers.orValue([]))
        .exists(c, c.?resources.?limits[?'{{ $v.domain }}/memory-gib'].hasValue())
      reason: Forbidden
      message: the gpuslice plugin may change only pods that ask for GPU memory
{{- end }}
{{- end }}
