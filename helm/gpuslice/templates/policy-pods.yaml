{{- /* What is asked of a new pod that wants GPU memory. A fault in these must not stop any pod. */}}
{{- if include "gpuslice.hasPolicies" . }}
{{- $v := include "gpuslice.values" . | fromJson }}
{{- $resource := print $v.domain "/memory-gib" }}
{{- $containers := "(object.spec.containers + object.spec.?initContainers.orValue([]))" }}
{{- $asks := printf "c.?resources.?limits[?'%s'].hasValue()" $resource }}
{{- $wants := printf "%s.exists(c, %s)" $containers $asks }}
{{- /* With DRA, a one-line request has become a claim by now. Its name has its size. */}}
{{- $claimed := "0" }}
{{- if eq $v.mode "dra" }}
{{- $claims := printf "object.spec.?resourceClaims.orValue([]).filter(c, c.?resourceClaimTemplateName.orValue('') == '%s' && c.name.matches('^gpuslice-[0-9]{1,4}x'))" $v.domain }}
{{- $wants = printf "%s || size(%s) > 0" $wants $claims }}
{{- $claimed = printf "%s.map(c, int(c.name.substring(9).split('x')[0])).sum()" $claims }}
{{- end }}
{{- $size := `(0*[1-9][0-9]*(\.[0-9]*)?|0*\.0*[1-9][0-9]*)\s*[kmgt]i?b?` }}
{{- include "gpuslice.policy" (list . "mistakes" dict) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: {{ quote $wants }}
  variables:
    - name: names
      expression: {{ printf "%s.map(c, c.name)" $containers | quote }}
    # No node has 5000 GiB. 10G is ten billion, and 10240 was meant as MiB.
    - name: huge
      expression: >-
        {{ $containers }}.filter(c, {{ $asks }})
        .map(c, string(c.resources.limits['{{ $resource }}']))
        .filter(q, q.endsWith('i') || quantity(q).isGreaterThan(quantity('5000')))
    # Each annotation as its name and its entries, which are [VALUE] or [CONTAINER, VALUE].
    - name: annotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(k, k.lowerAscii().startsWith('{{ $v.domain }}/'))
        .map(k, [k.lowerAscii(), object.metadata.annotations[k].lowerAscii().replace('"', '').replace("'", '')])
        .map(a, [dyn(a[0]), dyn((a[1].contains('=') ? a[1].replace('\n', ',').split(',') : [a[1]])
        .filter(e, e.trim() != '').map(e, e.split('=', 2).map(part, part.trim())))])
  validations:
    - expression: size(variables.huge) == 0
      messageExpression: >-
        '{{ $resource }} is ' + variables.huge[0] + ', but it counts GiB: write a whole number with no unit, such as 10'
    {{- range list
      (list "target-memory" $size "a size with a unit, such as 16Gi" "16Gi")
      (list "max-memory" (print $size `|(0+\.?|\.0)0*(\s*[kmgt]i?b?)?`) "a size with a unit, such as 16Gi" "16Gi")
      (list "gpus" `\+?0*[1-9][0-9]{0,8}` "a number of GPUs, such as 2" "2")
      (list "allocator" "auto|arena|driver" "auto, arena or driver" "driver")
      (list "handle-type" "auto|posix|fabric" "auto, posix or fabric" "posix")
      (list "placement" "binpack|spread" "binpack or spread" "spread")
      (list "compute-limit" `\+?0*([1-9][0-9]?|100)\s*%` "a whole percentage, such as 30%" "30%")
      (list "compute-priority" "high|normal|low" "high, normal or low" "high")
      (list "concurrent" "true|false" "true or false" "true")
    }}
    - expression: >-
        variables.annotations.all(a, a[0] != '{{ $v.domain }}/{{ first . }}' || a[1].all(e,
        e[size(e) - 1].matches(r'^({{ index . 1 }})$') && (size(e) == 1 || e[0] in variables.names)
        && a[1].exists_one(other, size(other) == size(e) && (size(e) == 1 || other[0] == e[0]))))
      messageExpression: >-
        'the annotation {{ $v.domain }}/{{ first . }} is malformed: write {{ index . 2 }}; or name containers, as in '
        + variables.names[0] + '={{ last . }}'
    {{- end }}
{{- if include "gpuslice.chargesGrowth" $v }}
{{- $hard := print "requests." $resource }}
---
{{ include "gpuslice.policy" (list . "quota" (dict "paramRef" (dict "selector" dict "parameterNotFoundAction" "Allow"))) }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: {{ quote $wants }}
    - name: counts
      expression: params.?spec.?hard[?'{{ $hard }}'].hasValue()
  variables:
    - name: grown
      expression: >-
        params.metadata.?annotations.orValue({}).filter(k, k.startsWith('growth.{{ $v.domain }}/'))
        .map(k, params.metadata.annotations[k]).filter(text, text.matches('^[0-9]{1,9} '))
        .map(text, int(text.split(' ')[0])).sum()
    - name: left
      expression: >-
        quantity(string(params.spec.hard['{{ $hard }}'])).asInteger() - variables.grown
        - quantity(string(params.?status.?used[?'{{ $hard }}'].orValue('0'))).asInteger()
    - name: sidecars
      expression: >-
        object.spec.?initContainers.orValue([]).filter(c, c.?restartPolicy.orValue('') == 'Always')
    - name: claimed
      expression: {{ quote $claimed }}
    - name: asked
      expression: >-
        variables.claimed + ([(object.spec.containers + variables.sidecars).filter(c, {{ $asks }})
        .map(c, quantity(string(c.resources.limits['{{ $resource }}'])).asInteger()).sum()]
        + object.spec.?initContainers.orValue([]).filter(c, {{ $asks }})
        .map(c, quantity(string(c.resources.limits['{{ $resource }}'])).asInteger())).max()
    - name: class
      expression: object.spec.?priorityClassName.orValue('')
    - name: covered
      expression: >-
        (params.spec.?scopes.orValue([]).map(s, dyn({'scopeName': string(s), 'operator': 'Exists'}))
        + params.spec.?scopeSelector.?matchExpressions.orValue([]).map(s, dyn(s))).all(s,
        s.scopeName == 'Terminating' ? has(object.spec.activeDeadlineSeconds) :
        s.scopeName == 'NotTerminating' ? !has(object.spec.activeDeadlineSeconds) :
        s.scopeName != 'PriorityClass' ||
        (has(s.values) ? variables.class in s.values : variables.class != '') == (s.operator in ['In', 'Exists']))
  validations:
    - expression: variables.grown + variables.claimed == 0 || !variables.covered || variables.asked <= variables.left
      reason: Forbidden
      messageExpression: >-
        'exceeded quota: ' + params.metadata.name + ' has ' + string(variables.left < 0 ? 0 : variables.left)
        + ' GiB left, and the pod asks for ' + string(variables.asked) + {{ if eq $v.mode "dra" }}'. Claims and their growth take '
        + string(variables.grown){{ else }}'. Growth takes '
        + string(variables.grown) + ': lower the target-memory or max-memory of other pods'{{ end }}
{{- end }}
{{- end }}
