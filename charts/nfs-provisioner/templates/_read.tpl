{{/* Readers for single values as people type them. Each returns clean text, or fails naming the key. */}}

{{/* Any scalar. Helm reads numbers from files as floats, which would print as 1e+09. */}}
{{- define "nfs-provisioner.text" -}}
{{- if kindIs "invalid" . -}}
{{- else if and (kindIs "float64" .) (eq (float64 .) (floor .)) -}}
{{- int64 . -}}
{{- else -}}
{{- toString . | trim -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): "true", "false", or nothing when unset. The spellings are those that the controller reads. */}}
{{- define "nfs-provisioner.boolean" -}}
{{- $text := include "nfs-provisioner.text" (index . 1) | lower -}}
{{- if has $text (list "true" "t" "yes" "on" "1") -}}
true
{{- else if has $text (list "false" "f" "no" "off" "0") -}}
false
{{- else if $text -}}
{{- fail (printf "%s is %q: write true or false" (first .) $text) -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): something only if VALUE is true, for use in `if`. */}}
{{- define "nfs-provisioner.on" -}}
{{- if eq (include "nfs-provisioner.boolean" .) "true" }}true{{ end -}}
{{- end -}}

{{/* (list KEY VALUE CHOICE...): the choice that VALUE spells in any letter case; the first when unset. */}}
{{- define "nfs-provisioner.choice" -}}
{{- $text := include "nfs-provisioner.text" (index . 1) -}}
{{- $choices := slice . 2 -}}
{{- $found := "" -}}
{{- range $choices -}}
{{- if eq (lower .) (lower ($text | default (first $choices))) }}{{ $found = . }}{{ end -}}
{{- end -}}
{{- $found | required (printf "%s is %q: write one of %s" (first .) $text (join ", " $choices)) -}}
{{- end -}}

{{/* (list KEY VALUE): an octal mode. */}}
{{- define "nfs-provisioner.mode" -}}
{{- $text := include "nfs-provisioner.text" (index . 1) -}}
{{- if and $text (not (regexMatch "^0?[0-7]{1,4}$" $text)) -}}
{{- fail (printf "%s is %q: write an octal mode up to 7777 in quotes, such as \"0770\"" (first .) $text) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* (list KEY VALUE): a count, or a user or group id. */}}
{{- define "nfs-provisioner.number" -}}
{{- $text := include "nfs-provisioner.text" (index . 1) -}}
{{- if and $text (or (not (regexMatch "^[0-9]{1,10}$" $text)) (gt (atoi $text) 4294967294)) -}}
{{- fail (printf "%s is %q: write a whole number from 0 to 4294967294" (first .) $text) -}}
{{- end -}}
{{- if $text }}{{ atoi $text }}{{ end -}}
{{- end -}}

{{/* (list KEY VALUE PATTERN ADVICE): lower-case text that matches PATTERN, or nothing. */}}
{{- define "nfs-provisioner.matching" -}}
{{- $text := include "nfs-provisioner.text" (index . 1) | lower -}}
{{- if and $text (not (regexMatch (index . 2) $text)) -}}
{{- fail (printf "%s is %q: write %s" (first .) $text (last .)) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* (list KEY VALUE), for each of these three. */}}
{{- define "nfs-provisioner.duration" -}}
{{- include "nfs-provisioner.matching" (concat . (list `^(0|([0-9.]+ *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?) *)+)$`
  "a time with its unit, such as 15s or 6h")) -}}
{{- end -}}
{{- define "nfs-provisioner.retention" -}}
{{- include "nfs-provisioner.matching" (concat . (list `^(forever|([0-9.]+ *(s|secs?|seconds?|h|hrs?|hours?|d|days?|w|weeks?) *)+)$`
  "a time in s, h, d or w, such as 30d (m is ambiguous), or forever")) -}}
{{- end -}}
{{- define "nfs-provisioner.clusters" -}}
{{- include "nfs-provisioner.matching" (list (first .) (include "nfs-provisioner.items" (last .) | fromJsonArray | join ",")
  `^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12},?)+$` "the ids that `nfs-provisioner recover` prints") -}}
{{- end -}}

{{/* A list, or text with commas, as a JSON list. An item with quotes stays whole, as context="a,b" must. */}}
{{- define "nfs-provisioner.items" -}}
{{- $items := list -}}
{{- range kindIs "slice" . | ternary . (list .) -}}
{{- $text := include "nfs-provisioner.text" . -}}
{{- range contains "\"" $text | ternary (list $text) (regexSplit "[,\n]" $text -1) -}}
{{- $items = append $items (trim .) -}}
{{- end -}}
{{- end -}}
{{- $items | compact | uniq | toJson -}}
{{- end -}}

{{/* (list KEY VALUE): mount options as a JSON list. */}}
{{- define "nfs-provisioner.mountOptions" -}}
{{- $options := list -}}
{{- range include "nfs-provisioner.items" (index . 1) | fromJsonArray -}}
{{- $parts := regexSplit `\s*=\s*` . 2 -}}
{{- $option := prepend (rest $parts) (lower (first $parts)) | join "=" -}}
{{- if regexMatch `^-|[\s:]` (first $parts) | or (regexMatch `\s` $option) -}}
{{- fail (printf "%s has %q: write each option on its own, such as [nfsvers=4.1, hard]" (first $) .) -}}
{{- end -}}
{{- $options = append $options $option -}}
{{- end -}}
{{- toJson $options -}}
{{- end -}}

{{/* Labels or annotations as YAML. Kubernetes takes only text there, so true and 8080 are quoted. */}}
{{- define "nfs-provisioner.textMap" -}}
{{- $map := dict -}}
{{- range $key, $value := . -}}
{{- $_ := set $map $key (kindIs "string" $value | ternary $value (include "nfs-provisioner.text" $value)) -}}
{{- end -}}
{{- toYaml $map -}}
{{- end -}}
