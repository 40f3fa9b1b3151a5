{{- /* With DRA, these two turn DOMAIN/memory-gib in a container's limits into a claim. */}}
{{- $v := include "gpuslice.values" . | fromJson }}
{{- $version := include "gpuslice.mutationVersion" . }}
{{- if and (eq $v.mode "dra") $version }}
{{- $name := include "gpuslice.fullname" . }}
{{- $labels := include "gpuslice.labels" (list . "admission" dict) }}
{{- $resource := print $v.domain "/memory-gib" }}
{{- range list "pods" "claims" }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
---
{{- end }}
# Gives each container that asks a claim named gpuslice-GIBxGPUS-CONTAINER, in place of its limit.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-pods
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .exists(c, dyn(c).?resources.?limits[?'{{ $resource }}'].hasValue())
  variables:
    # The entries of the annotation for the number of GPUs, each [VALUE] or [CONTAINER, VALUE].
    - name: gpus
      expression: >-
        (object.metadata.?annotations.orValue({}).filter(k, k.lowerAscii() == '{{ $v.domain }}/gpus')
        .map(k, object.metadata.annotations[k]) + [''])[0]
        .lowerAscii().replace('"', '').replace("'", '').replace('\n', ',').split(',')
        .filter(e, e.trim() != '').map(e, e.split('=', 2).map(part, part.trim()))
    # A request that makes no sense is left as it is, for the policy that refuses mistakes.
    - name: asks
      expression: >-
        ({{ range $i, $kind := list "containers" "initContainers" }}{{ if $i }} + {{ end }}
        object.spec.?{{ $kind }}.orValue([]).transformList(i, c, dyn(c).?resources.?limits[?'{{ $resource }}'].hasValue(), {
        'path': string('/spec/{{ $kind }}/' + string(i) + '/resources'),
        'gib': string(dyn(c).resources.limits['{{ $resource }}']).replace('k', '000'),
        'gpus': string((variables.gpus.filter(e, size(e) == 2 && e[0] == c.name).map(e, e[1])
        + variables.gpus.filter(e, size(e) == 1).map(e, e[0]) + ['1'])[0]),
        'name': string(size(c.name) > 40 ? c.name.substring(0, 36) + '{{ $i }}' + string(i) : c.name),
        'role': {{ if $i }}c.?restartPolicy.orValue('') == 'Always' ? 'sidecar' : 'init'{{ else }}'main'{{ end }},
        'claims': has(c.resources.claims) ? 'some' : 'none'})
        {{- end }})
        .filter(a, a.gib.matches('^[1-9][0-9]{0,3}$') && int(a.gib) <= 5000 && a.gpus.matches('^[+]?0*([1-9]|1[0-6])$'))
        .map(a, {'path': string(a.path), 'claims': string(a.claims), 'role': string(a.role),
        'gib': string(a.gib), 'gpus': string(int(a.gpus)),
        'name': string('gpuslice-' + a.gib + 'x' + string(int(a.gpus)) + '-' + a.name)})
    # An init container has ended before the main ones start, so it can use one of their claims.
    - name: uses
      expression: >-
        variables.asks.map(a, {'path': string(a.path), 'name': string((variables.asks
        .filter(m, a.role == 'init' && m.role == 'main' && m.gpus == a.gpus && int(m.gib) >= int(a.gib))
        + [a])[0].name)})
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.resourceClaims) ? [] : [JSONPatch{op: 'add', path: '/spec/resourceClaims', value: []}])
          + variables.asks.filter(a, variables.uses.exists(u, u.name == a.name))
          .map(a, JSONPatch{op: 'add', path: '/spec/resourceClaims/-',
          value: {'name': string(a.name), 'resourceClaimTemplateName': '{{ $v.domain }}'}})
          + variables.asks.filter(a, a.claims == 'none').map(a, JSONPatch{op: 'add', path: a.path + '/claims', value: []})
          + variables.uses.map(u, JSONPatch{op: 'add', path: u.path + '/claims/-', value: {'name': u.name}})
          {{- range list "limits" "requests" }}
          + variables.asks.map(a, JSONPatch{op: 'remove', path: a.path + '/{{ . }}/{{ $v.domain }}~1memory-gib'})
          {{- end }}
---
# Gives such a claim its size. Only one named request for each GPU is sure to get different GPUs.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-claims
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: { {{- $v.domain }}/one-line: "true"}
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims]}
  matchConditions:
    - name: sized
      expression: >-
        object.metadata.?annotations[?'resource.kubernetes.io/pod-claim-name'].orValue('')
        .matches('^gpuslice-[1-9][0-9]{0,3}x([1-9]|1[0-6])-')
  variables:
    - name: size
      expression: >-
        object.metadata.annotations['resource.kubernetes.io/pod-claim-name'].split('-')[1].split('x').map(n, int(n))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'replace', path: '/spec/devices/requests', value: []}]
          + {{ until 16 | toJson }}.filter(i, i < variables.size[1]).map(i,
          JSONPatch{op: 'add', path: '/spec/devices/requests/-', value: {'name': dyn('gpu-' + string(i)), 'exactly': dyn({
          'deviceClassName': dyn('{{ $v.domain }}'),
          'capacity': dyn({'requests': {'memory': string(variables.size[0] * 512 / variables.size[1] * 2) + 'Mi'}})})}})
          + (variables.size[1] == 1 ? [] : [JSONPatch{op: 'add', path: '/spec/devices/constraints',
          value: [{'distinctAttribute': '{{ $v.domain }}/uuid'}, {'matchAttribute': '{{ $v.domain }}/peerGroup'}]}])
{{- end }}
