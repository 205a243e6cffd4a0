{{/*
Readers for lengths of time, which return lower-case text or nothing. They check the form, and the controller the range:
it ends with a line that names the variable, or puts an event on the class.
*/}}

{{/* (list TEXT UNITS): something if TEXT is like "1h 30s". Its units are s, h, d, w and those that UNITS match. */}}
{{- define "nfs-provisioner.isTime" -}}
{{- $units := concat (list "s|secs?|seconds?|h|hrs?|hours?|d|days?|w|wks?|weeks?") (rest .) | join "|" -}}
{{- if regexMatch (printf `^([0-9]{1,12}(\.[0-9]{1,9})?\s*(%s)\s*)+$` $units) (first .) }}true{{ end -}}
{{- end -}}

{{/* (list KEY VALUE MAY_BE_ZERO ADVICE): a time of the controller's own. Years are no unit, since one is too long already. */}}
{{- define "nfs-provisioner.duration" -}}
{{- with include "nfs-provisioner.word" (index . 1) -}}
  {{- $isTime := or (eq . "0") (include "nfs-provisioner.isTime" (list . "ns|nsec|nanos|us|usec|ms|msec|millis|m|mins?|minutes?|months?")) -}}
  {{- if not (and $isTime (or (index $ 2) (regexMatch "[1-9]" .))) -}}
    {{- fail (printf "%s is %q: write %s" (first $) . (last $)) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): how long archives are kept. */}}
{{- define "nfs-provisioner.retention" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
  {{- if not (or (eq . "forever") (and (include "nfs-provisioner.isTime" (list .)) (regexMatch "[1-9]" .))) -}}
    {{- fail (printf "%s is %q: write a time above zero with its unit s, h, d or w, such as 30d (m is ambiguous), or forever" (first $) .) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): the time between two snapshots, or a cron expression. */}}
{{- define "nfs-provisioner.interval" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
  {{- $isWord := has . (list "never" "off" "false" "0" "hourly" "daily" "weekly") -}}
  {{- $isTime := or (regexMatch `^[0-9]{1,9}\s*min$` .) (include "nfs-provisioner.isTime" (list .)) -}}
  {{- $isCron := regexMatch `^(@[a-z]+|[-0-9a-z*?,/]+(\s+[-0-9a-z*?,/]+){4})$` . -}}
  {{- if not (or $isWord $isCron (and $isTime (regexMatch "[1-9]" .))) -}}
    {{- fail (printf "%s is %q: write a time above zero with its unit min, h, d or w, such as 1d (m is ambiguous), five cron fields, or never" (first $) .) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE): how many snapshots are kept. */}}
{{- define "nfs-provisioner.tiers" -}}
{{- with include "nfs-provisioner.word" (last .) -}}
  {{- $isCount := and (regexMatch `^\+?[0-9]{1,9}$` .) (le 1 (atoi .)) (le (atoi .) 1000) -}}
  {{- if not (or $isCount (regexMatch `^((last|hourly|daily|weekly|monthly|yearly)[\s=:]+[0-9]{1,4}[\s,;]*)+$` .)) -}}
    {{- fail (printf "%s is %q: write a number from 1 to 1000, or tiers such as hourly=24,daily=7,weekly=4,monthly=6" (first $) .) -}}
  {{- end -}}
  {{- . -}}
{{- end -}}
{{- end -}}
