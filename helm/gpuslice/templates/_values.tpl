{{/*
The values, as JSON, each in one spelling whatever its spaces, letter case and quotes. One that can't
be read stops the rendering, with its name. Templates take the values from here.
*/}}
{{- define "gpuslice.values" -}}
{{- $v := deepCopy .Values }}
{{- $_ := set $v "selinux" ($v.selinux | default dict) }}
{{- $_ := set $v "mode" ($v.mode | default "deviceplugin") }}
{{- $size := `(0|[0-9]+(\.[0-9]+)?\s*[kmgt]i?b?)` }}
{{- $name := `[a-z0-9]([a-z0-9-]*[a-z0-9])?` }}
{{- $count := `(0|[1-9][0-9]{0,5})` }}

{{- /* YAML has already made 1.1 of 1.10, and 8 of 010. --set keeps whole numbers exact. */}}
{{- if not (has (kindOf $v.image.tag) (list "string" "int64" "invalid")) }}
{{- fail "image.tag was read as a number; put it in quotes" }}
{{- end }}

{{- /* In these, a number's leading zeros are dropped, so that nothing later reads it as octal. */}}
{{- $numeric := list "simulate" "growth.maxFactor" "growth.reserve" "eviction.afterSeconds"
  "health.recoverySeconds" "health.ignoreXids" "agent.headroom" "agent.imexChannels" "agent.port"
  "plugin.port" "metrics.serviceMonitor.interval" "maxUnavailable" }}

{{- /* Each row: the value, whether letter case is dropped, its form, and what to write instead. */}}
{{- range list
  (list "domain" true (printf `[a-z]([a-z0-9-]*[a-z0-9])?(\.%s)+` $name) "a domain such as gpuslice.io")
  (list "simulate" true (printf `([0-9]+\s*x\s*%s(\s*,.+)?)?` $size) "a count and a size with a unit, such as 2x80Gi")
  (list "image.repository" false `([^\s/@]+/)*[^\s/@:]+` "an image's name, and put its tag in image.tag")
  (list "image.tag" false `(\w[\w.-]*)?` "a tag such as 0.1.0")
  (list "image.digest" true `(sha256:[0-9a-f]{64})?` "sha256: and 64 hexadecimal digits")
  (list "image.pullPolicy" true `always|ifnotpresent|never` "Always, IfNotPresent or Never")
  (list "mode" true `deviceplugin|dra` "deviceplugin or dra")
  (list "placement" true `binpack|spread` "binpack or spread")
  (list "growth.maxFactor" true `[1-9][0-9]{0,2}(\.[0-9]+)?|1000` "a number from 1 to 1000, such as 1.5")
  (list "growth.reserve" true (printf "%s?" $size) "a size with a unit, such as 4Gi")
  (list "eviction.afterSeconds" true $count "a whole number of seconds, with no unit")
  (list "health.recoverySeconds" true `[1-9][0-9]{0,5}` "a whole number of seconds from 1, with no unit")
  (list "health.ignoreXids" true `([0-9]{1,6}(\s*,\s*[0-9]{1,6})*)?` "a list of numbers, such as [94, 95]")
  (list "host.driverRoot" false `/.*` "an absolute path")
  (list "host.stateDir" false `/+[^/].*` "the absolute path of a directory of its own")
  (list "host.kubeletDir" false `/.*` "an absolute path")
  (list "host.cdiDir" false `/.*` "an absolute path")
  (list "selinux.type" true `([a-z0-9_.]+)?` "an SELinux type, such as spc_t")
  (list "selinux.fileType" true `([a-z0-9_.]+)?` "an SELinux type, such as container_file_t")
  (list "agent.gpus" false `(([0-9]+|(?i:gpu)-[0-9a-fA-F-]+)\s*(,\s*|$))*` "a list of indexes or UUIDs, such as [0, 1]")
  (list "agent.headroom" true (printf "%s?" $size) "a size with a unit, such as 512Mi")
  (list "agent.overLimit" true `kill|report` "kill or report")
  (list "agent.withoutSlice" true `kill|report` "kill or report")
  (list "agent.imexChannels" true `([0-9]{1,6}(\s*-\s*[0-9]{1,6})?)?` "a range such as 1-63")
  (list "agent.port" true `[1-9][0-9]{3,4}` "a port from 1024 to 65535")
  (list "plugin.port" true `[1-9][0-9]{3,4}` "a port from 1024 to 65535")
  (list "metrics.serviceMonitor.interval" false `([0-9]+\s*[hms]\s*)+` "a time with a unit, such as 30s or 1m")
  (list "nameOverride" false `([a-z][a-z0-9-]*)?` "lower-case letters, digits and hyphens")
  (list "fullnameOverride" false `([a-z][a-z0-9-]*)?` "lower-case letters, digits and hyphens")
  (list "priorityClassName" false `[a-z0-9.-]*` "the name of a PriorityClass")
  (list "maxUnavailable" true `[1-9][0-9]{0,5}|([1-9][0-9]?|100)\s*%` "a number of nodes, or a percentage such as 10%")
}}
{{- $path := splitList "." (first .) }}
{{- $parent := $v }}
{{- range initial $path }}{{ $parent = get $parent . }}{{ end }}
{{- $given := get $parent (last $path) }}
{{- $typed := kindIs "invalid" $given | ternary "" (kindIs "slice" $given | ternary (join "," $given) (toString $given)) | trim }}
{{- $text := index . 1 | ternary (lower $typed) $typed }}
{{- if has (first .) $numeric }}{{ $text = regexReplaceAll `(^|[^0-9.])0+([0-9])` $text "${1}${2}" }}{{ end }}
{{- if not (regexMatch (printf "^(%s)$" (index . 2)) $text) }}
{{- fail (printf "%s is %q; write %s" (first .) $typed (last .)) }}
{{- end }}
{{- $_ := set $parent (last $path) (eq (first $path) "host" | ternary (clean $text) (nospace $text)) }}
{{- end }}

{{- /* G, Gi, GB and GiB are all binary, as everywhere in gpuslice. */}}
{{- range list (list $v "simulate") (list $v.growth "reserve") (list $v.agent "headroom") }}
{{- $text := get (first .) (last .) }}
{{- range list "k" "m" "g" "t" }}
{{- $text = regexReplaceAll (printf `([0-9])%si?b?(,|$)` .) $text (printf "${1}%si${2}" (upper .)) }}
{{- end }}
{{- $_ := set (first .) (last .) $text }}
{{- end }}
{{- $_ := set $v.agent "gpus" (regexReplaceAll `(^|,)0+([0-9])` $v.agent.gpus "${1}${2}" | lower | replace "gpu-" "GPU-" | trimSuffix ",") }}
{{- $_ := set $v.image "pullPolicy" (get (dict "always" "Always" "ifnotpresent" "IfNotPresent" "never" "Never") $v.image.pullPolicy) }}

{{- range list "agent" "plugin" }}
{{- $port := atoi (get $v .).port }}
{{- if or (lt $port 1024) (gt $port 65535) }}{{ fail (printf "%s.port is %d; write a port from 1024 to 65535" . $port) }}{{ end }}
{{- end }}
{{- if eq $v.agent.port $v.plugin.port }}{{ fail "agent.port and plugin.port must differ" }}{{ end }}
{{- $channels := splitList "-" $v.agent.imexChannels }}
{{- if gt (atoi (first $channels)) (atoi (last $channels)) }}
{{- fail (printf "agent.imexChannels is %q; write the lower number first" $v.agent.imexChannels) }}
{{- end }}
{{- $shared := dict }}
{{- range $typed, $given := $v.agent.imexNamespaces }}
{{- if not (kindIs "invalid" $given) }}
{{- $namespace := lower (trim $typed) }}
{{- $channel := trim (toString $given) }}
{{- if not (and (regexMatch (printf "^%s$" $name) $namespace) (regexMatch `^[0-9]{1,6}$` $channel)) }}
{{- fail (printf "agent.imexNamespaces has %q: %q; write a namespace and one channel's number, such as {training: 5}" $typed $channel) }}
{{- end }}
{{- if hasKey $shared $namespace }}{{ fail (printf "agent.imexNamespaces has %q twice; remove one" $namespace) }}{{ end }}
{{- $_ := set $shared $namespace (printf "%s=%d" $namespace (atoi $channel)) }}
{{- end }}
{{- end }}
{{- $_ := set $v.agent "imexNamespaces" (values $shared | sortAlpha | join ",") }}
{{- range list "name" "instance" "component" }}
{{- if hasKey ($v.podLabels | default dict) (printf "app.kubernetes.io/%s" .) }}
{{- fail (printf "podLabels has app.kubernetes.io/%s, by which the DaemonSets find their pods; remove it" .) }}
{{- end }}
{{- end }}
{{- toJson $v }}
{{- end }}
