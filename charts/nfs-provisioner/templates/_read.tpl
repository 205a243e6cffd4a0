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

{{/* A scalar in lower case and without a pair of quotes around it, as the controller reads a setting. */}}
{{- define "nfs-provisioner.word" -}}
{{- regexReplaceAll `^"(.*)"$|^'(.*)'$` (include "nfs-provisioner.text" .) "${1}${2}" | trim | lower -}}
{{- end -}}

{{/* "true" or "false" if a scalar is one of the spellings that the controller reads as such, and otherwise nothing. */}}
{{- define "nfs-provisioner.asBoolean" -}}
{{- $word := include "nfs-provisioner.word" . -}}
{{- if has $word (list "true" "t" "yes" "on" "1") -}}
true
{{- else if has $word (list "false" "f" "no" "off" "0") -}}
false
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): "true", "false", or nothing when unset. */}}
{{- define "nfs-provisioner.boolean" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
{{- include "nfs-provisioner.asBoolean" . | required (printf "%s is %q: write true or false" (first $) .) -}}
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
{{- if eq (lower .) (include "nfs-provisioner.word" $text | default (lower (first $choices))) }}{{ $found = . }}{{ end -}}
{{- end -}}
{{- $found | required (printf "%s is %q: write one of %s" (first .) $text (join ", " $choices)) -}}
{{- end -}}

{{/* (list KEY VALUE): an octal mode. */}}
{{- define "nfs-provisioner.mode" -}}
{{- $text := include "nfs-provisioner.word" (index . 1) -}}
{{- if and $text (not (regexMatch "^(0o)?0*[0-7]{1,4}$" $text)) -}}
{{- fail (printf "%s is %q: write an octal mode up to 7777 in quotes, such as \"0770\"" (first .) $text) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* (list KEY VALUE): a count, or a user or group id. */}}
{{- define "nfs-provisioner.number" -}}
{{- $text := include "nfs-provisioner.word" (index . 1) -}}
{{- if and $text (or (not (regexMatch `^\+?0*[0-9]{1,10}$` $text)) (gt (atoi $text) 4294967294)) -}}
{{- fail (printf "%s is %q: write a whole number from 0 to 4294967294" (first .) $text) -}}
{{- end -}}
{{- if $text }}{{ atoi $text }}{{ end -}}
{{- end -}}

{{/* (list KEY VALUE PATTERN ADVICE): a list's items with commas between them. Each must match PATTERN. */}}
{{- define "nfs-provisioner.matching" -}}
{{- $items := include "nfs-provisioner.items" (index . 1) | fromJsonArray -}}
{{- range $items -}}
{{- if not (regexMatch (index $ 2) (include "nfs-provisioner.word" .)) -}}
{{- fail (printf "%s has %q: write %s" (first $) . (last $)) -}}
{{- end -}}
{{- end -}}
{{- join "," $items -}}
{{- end -}}

{{/* (list KEY VALUE), for each of these three. */}}
{{- define "nfs-provisioner.clusters" -}}
{{- include "nfs-provisioner.matching" (concat . (list `^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})$`
  "the ids that `nfs-provisioner recover` prints")) | lower -}}
{{- end -}}
{{- define "nfs-provisioner.servers" -}}
{{- include "nfs-provisioner.matching" (concat . (list `^([a-z0-9_][a-z0-9_.-]*|\[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*\]?)/*$`
  "host names or IP addresses, without a port or a path")) -}}
{{- end -}}
{{- define "nfs-provisioner.provisioners" -}}
{{- include "nfs-provisioner.matching" (concat . (list `^([a-z0-9]([a-z0-9_.-]{0,251}[a-z0-9])?/)?[a-z0-9]([a-z0-9_.-]{0,61}[a-z0-9])?$`
  "a name that a StorageClass accepts as its provisioner, such as example.com/nfs")) -}}
{{- end -}}

{{/* A list, or text with commas, as a JSON list. An item with quotes stays whole, as context="a,b" must. */}}
{{- define "nfs-provisioner.items" -}}
{{- $items := list -}}
{{- range kindIs "slice" . | ternary . (compact (list .)) -}}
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
{{- range $key, $value := . | default dict -}}
{{- $_ := set $map $key (kindIs "string" $value | ternary $value (include "nfs-provisioner.text" $value)) -}}
{{- end -}}
{{- toYaml $map -}}
{{- end -}}
