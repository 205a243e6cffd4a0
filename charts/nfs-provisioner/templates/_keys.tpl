{{/* Checks the values' keys and types against keys.yaml. A key whose value is null is unset, whatever its name. */}}

{{/* Fails with every mistake at once. The other templates rely on the types, so this runs first. */}}
{{- define "nfs-provisioner.checkKeys" -}}
{{- $check := dict "known" (.Files.Get "keys.yaml" | fromYaml) "theirs" (.Files.Get "csi-driver-nfs.yaml" | fromYaml) "mistakes" list -}}
{{- include "nfs-provisioner.checkSection" (list $check list .Values $check.known) -}}
{{- $lines := list -}}
{{- $flags := list -}}
{{- range $check.mistakes -}}
  {{- $flag := include "nfs-provisioner.unsetFlag" (.unset | default .path) -}}
  {{- $item := get (dict "--set extraStorageClasses=null" "class" "--set extraExports=null" "export") $flag -}}
  {{- $caveat := and (rest .path) $item | empty | ternary "" (printf " (The flag below drops every extra %s.)" $item) -}}
  {{- $lines = append $lines (printf "%s %s%s" (join "." .path) .problem $caveat) -}}
  {{- $flags = append $flags $flag -}}
{{- end -}}
{{- with $lines -}}
  {{- fail (printf "\n\n%s\n\nCorrect your values. To drop what is named above instead, also from the values that the release has stored, add:\n\n  %s\n"
    (join "\n" .) (uniq $flags | join " ")) -}}
{{- end -}}
{{- end -}}

{{/* The flag that unsets the key at a path. Helm cannot change one item of a stored list, so that drops the list. */}}
{{- define "nfs-provisioner.unsetFlag" -}}
{{- $names := list -}}
{{- range . }}{{ $names = append $names (regexReplaceAll `[.,=\[\\]` . `\${0}`) }}{{ end -}}
{{- $key := regexReplaceAll `^(extraStorageClasses|extraExports)\\\[.*` (join "." $names) "${1}" -}}
{{- if regexMatch `^[\w./-]+$` $key -}}
--set {{ $key }}=null
{{- else -}}
--set '{{ replace "'" `'\''` $key }}=null'
{{- end -}}
{{- end -}}

{{/* (list CHECK PATH VALUES KINDS): adds the mistakes in one map of values to CHECK.mistakes. */}}
{{- define "nfs-provisioner.checkSection" -}}
{{- $check := index . 0 -}}
{{- $parent := index . 1 -}}
{{- $kinds := index . 3 -}}
{{- range $key, $value := index . 2 -}}
  {{- $path := append $parent $key -}}
  {{- $kind := get $kinds $key -}}
  {{- $problem := "" -}}
  {{- if kindIs "invalid" $value -}}
  {{- else if contains "." $key -}}
    {{- $problem = "is written as one key with a dot in it, and so is not a value of this chart. Nest its parts." -}}
  {{- else if not $kind -}}
    {{- include "nfs-provisioner.explainStray" (list $check $path $value $kinds $path) -}}
  {{- else if and (kindIs "map" $kind) (kindIs "map" $value) -}}
    {{- include "nfs-provisioner.checkSection" (list $check $path $value $kind) -}}
  {{- else if kindIs "map" $kind -}}
    {{- $problem = printf "is %s: write a map, whose keys can be %s." (toJson $value) (keys $kind | sortAlpha | join ", ") -}}
  {{- else if include "nfs-provisioner.expected" (list $kind $value) -}}
    {{- $problem = printf "is %s: write %s." (toJson $value) (include "nfs-provisioner.expected" (list $kind $value)) -}}
  {{- else if and (has $kind (list "classes" "exports")) $value -}}
    {{- $itemKinds := eq $kind "classes" | ternary (omit $check.known.storageClass "create" "provisionerName" "accessModes")
      (merge (dict "name" "text" "draining" "scalar") $check.known.nfs.former) -}}
    {{- range $index, $item := $value -}}
      {{- include "nfs-provisioner.checkSection" (list $check (list (printf "%s[%d]" $key $index)) $item $itemKinds) -}}
    {{- end -}}
  {{- end -}}
  {{- with $problem }}{{ $_ := set $check "mistakes" (append $check.mistakes (dict "path" $path "problem" .)) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
(list CHECK PATH VALUE SIBLINGS STRAY): adds an unknown key to CHECK.mistakes. A section of csi-driver-nfs's values is
explained key by key. STRAY is the path of the outermost unknown key, which is the one to unset.
*/}}
{{- define "nfs-provisioner.explainStray" -}}
{{- $check := index . 0 -}}
{{- $path := index . 1 -}}
{{- $value := index . 2 -}}
{{- $class := regexFind `^extraStorageClasses\[\d+\]` (first $path) | default "storageClass" -}}
{{- $name := join "." $path | replace $class "storageClass" | lower -}}
{{- $advice := "" -}}
{{- $isSection := false -}}
{{- /* Entries come in the order of their names, so the last that fits is the nearest. */ -}}
{{- range $how, $entries := $check.theirs -}}
  {{- range $theirs, $text := $entries -}}
    {{- $isSection = or $isSection (hasPrefix (print $name ".") (lower $theirs)) -}}
    {{- if hasPrefix (print (lower $theirs) ".") (print $name ".") -}}
      {{- $advice = printf (eq $how "replaced" | ternary " It is csi-driver-nfs's: use %s instead." " It is csi-driver-nfs's, and nothing takes its place: %s.")
        (replace "storageClass." (print $class ".") $text) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $count := len $check.mistakes -}}
{{- range $key, $inner := and $isSection (kindIs "map" $value) | ternary $value dict -}}
  {{- if not (kindIs "invalid" $inner) -}}
    {{- include "nfs-provisioner.explainStray" (list $check (append $path $key) $inner dict (last $)) -}}
  {{- end -}}
{{- end -}}
{{- if eq $count (len $check.mistakes) -}}
  {{- with and (not $advice) (include "nfs-provisioner.nearestKey" (list $check.known $path (index . 3))) -}}
    {{- $advice = printf " Did you mean %s?" (hasPrefix "storageclass.parameters." $name | ternary (replace "storageClass" $class .) .) -}}
  {{- end -}}
  {{- $mistake := dict "path" $path "unset" (last .) "problem" (print "is not a value of this chart." $advice) -}}
  {{- $_ := set $check "mistakes" (append $check.mistakes $mistake) -}}
{{- end -}}
{{- end -}}

{{/* (list KIND VALUE): what to write instead, or nothing if VALUE is of that kind. */}}
{{- define "nfs-provisioner.expected" -}}
{{- $kind := first . -}}
{{- $value := last . -}}
{{- $collections := list "map" "slice" -}}
{{- if eq $kind "text" -}}
  {{- if not (kindIs "string" $value) }}text in quotes, or use --set-string{{ end -}}
{{- else if eq $kind "mode" -}}
  {{- if not (or (kindIs "string" $value) (eq (toString $value) "0")) -}}
    the mode in quotes, such as "0770", or use --set-string. YAML reads a bare 0770 as 504
  {{- end -}}
{{- else if eq $kind "scalar" -}}
  {{- if has (kindOf $value) $collections }}a single value, not a list or a map{{ end -}}
{{- else if not $value -}}
  {{- /* People write {} for an empty list and [] for an empty map, and the older chart took either. */ -}}
{{- else if eq $kind "map" -}}
  {{- if not (kindIs "map" $value) }}a map, as in {key: value}{{ end -}}
{{- else if eq $kind "labels" -}}
  {{- $fits := kindIs "map" $value -}}
  {{- range ternary $value dict $fits }}{{ if has (kindOf .) $collections }}{{ $fits = false }}{{ end }}{{ end -}}
  {{- if not $fits }}a map of texts, as in {key: value}. With --set, write each dot of a key as \{{ end -}}
{{- else if eq $kind "items" -}}
  {{- $fits := true -}}
  {{- range kindIs "slice" $value | ternary $value (list $value) -}}
    {{- if has (kindOf .) $collections }}{{ $fits = false }}{{ end -}}
  {{- end -}}
  {{- if not $fits }}a list of texts, as in [one, two]{{ end -}}
{{- else -}}
  {{- $fits := kindIs "slice" $value -}}
  {{- range ternary $value list $fits -}}
    {{- if kindIs "map" . -}}
      {{- $fits = and $fits (or (eq $kind "maps") (hasKey . "name")) -}}
    {{- else -}}
      {{- $fits = and $fits (eq $kind "secrets") (kindIs "string" .) -}}
    {{- end -}}
  {{- end -}}
  {{- if not $fits }}a list of maps, as in [{ {{- eq $kind "maps" | ternary "key: value" "name: mine" }}}]{{ end -}}
{{- end -}}
{{- end -}}

{{/* (list KNOWN PATH SIBLINGS): the known key that a stray one most likely means, or nothing. */}}
{{- define "nfs-provisioner.nearestKey" -}}
{{- $path := index . 1 -}}
{{- $name := regexReplaceAll "[^a-z]" (lower (last $path)) "" -}}
{{- $same := list -}}
{{- $similar := list -}}
{{- range keys (index . 2) | sortAlpha -}}
  {{- $key := append (initial $path) . | join "." -}}
  {{- if eq (lower .) $name -}}
    {{- $same = append $same $key -}}
  {{- else if and (gt (len $name) 3) (contains $name (lower .)) -}}
    {{- $similar = prepend $similar $key -}}
  {{- else if or (eq (trunc 5 $name) (trunc 5 (lower .)))
    (eq (splitList "" $name | sortAlpha | join "") (splitList "" (lower .) | sortAlpha | join "")) -}}
    {{- $similar = append $similar $key -}}
  {{- end -}}
{{- end -}}
{{- /* The key may belong one level up or down, or be two keys run together. */ -}}
{{- range keys (first .) | sortAlpha }}{{ if eq (lower .) $name }}{{ $same = append $same . }}{{ end }}{{ end -}}
{{- range $section, $kinds := first . -}}
  {{- range kindIs "map" $kinds | ternary $kinds dict | keys | sortAlpha -}}
    {{- if and (has $name (list (lower .) (lower (print $section .)))) (not (has $name (list "enabled" "create"))) -}}
      {{- $same = append $same (printf "%s.%s" $section .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- concat $same $similar | first | default "" -}}
{{- end -}}
