{{/* Readers for lengths of time. They accept what the controller accepts, and return lower-case text or nothing. */}}

{{/* The seconds in text such as "1h 30m", or -1 if the controller cannot read it. */}}
{{- define "nfs-provisioner.seconds" -}}
{{- $units := dict "nanos|nsec|ns" 1e-9 "usec|us" 1e-6 "millis|msec|ms" 1e-3 "seconds?|secs?|s" 1 "minutes?|mins?|m" 60
  "hours?|hrs?|h" 3600 "days?|d" 86400 "weeks?|wks?|w" 604800 "months?" 2630016 "years?|yrs?|y" 31557600 -}}
{{- $term := `[0-9]{1,12}(\.[0-9]{1,9})?\s*[a-z]+` -}}
{{- $readable := regexMatch (printf `^(0|(%s\s*)+)$` $term) . -}}
{{- $total := 0 -}}
{{- range regexFindAll $term . -1 -}}
  {{- $unit := regexFind "[a-z]+" . -}}
  {{- $length := 0 -}}
  {{- range $names, $seconds := $units -}}
    {{- if regexMatch (printf "^(%s)$" $names) $unit }}{{ $length = $seconds }}{{ end -}}
  {{- end -}}
  {{- $part := mulf (regexFind "[0-9.]+" .) $length -}}
  {{- /* A fraction of an hour or more must come to whole seconds. */ -}}
  {{- if or (not $length) (and (ge (float64 $length) 3600.0) (ne $part (floor $part))) }}{{ $readable = false }}{{ end -}}
  {{- $total = addf $total $part -}}
{{- end -}}
{{- ternary $total -1 $readable -}}
{{- end -}}

{{/* (list KEY VALUE LEAST ADVICE): a time from LEAST seconds up to a year. */}}
{{- define "nfs-provisioner.duration" -}}
{{- with include "nfs-provisioner.word" (index . 1) -}}
  {{- $seconds := include "nfs-provisioner.seconds" . | float64 -}}
  {{- if or (lt $seconds (float64 (index $ 2))) (gt $seconds 31536000.0) -}}
    {{- fail (printf "%s is %q: write %s" (first $) . (last $)) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): how long archives are kept. */}}
{{- define "nfs-provisioner.retention" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
  {{- $isTooShort := lt (include "nfs-provisioner.seconds" . | float64) 1.0 -}}
  {{- if and (ne . "forever") (or $isTooShort (regexMatch `[0-9\s][a-ce-gi-rt-vx-z]` .)) -}}
    {{- fail (printf "%s is %q: write a time above zero with its unit s, h, d or w, such as 30d (m is ambiguous), or forever" (first $) .) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): the time between two snapshots. */}}
{{- define "nfs-provisioner.interval" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
  {{- $isWord := has . (list "never" "off" "false" "0" "hourly" "daily" "weekly") -}}
  {{- $hasClearUnits := or (regexMatch `^[0-9]{1,9}\s*min$` .) (not (regexMatch `[0-9\s][a-ce-gi-rt-vx-z]` .)) -}}
  {{- if not (or $isWord (and $hasClearUnits (ge (include "nfs-provisioner.seconds" . | float64) 1.0))) -}}
    {{- fail (printf "%s is %q: write a time above zero with its unit min, h, d or w, such as 1d (m is ambiguous), or never" (first $) .) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}
