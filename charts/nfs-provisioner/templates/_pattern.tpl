{{/* Reads a pathPattern as the controller does. */}}

{{/*
(list KEY PATTERN CLASS_NAME): the variables that are always empty text, as a JSON list. The older provisioner left
them empty too, and people's patterns have them. Any other unknown variable is a typing mistake, and fails.
*/}}
{{- define "nfs-provisioner.checkPattern" -}}
{{- $pattern := include "nfs-provisioner.text" (index . 1) -}}
{{- $variable := `\$\{[^}]*\}` -}}
{{- $known := `^(\.pvc\.(name|namespace|(labels|annotations)\..+)|\.pv\.name|pvc\.metadata\.(name|namespace)|pv\.metadata\.name)$` -}}
{{- $alwaysEmpty := `^\.pvc\.(uid|id|uuid|metadata|spec|status|storageclass|storageclassname|volume|volumename|pvname|creationtimestamp)(\.|$)` -}}
{{- $empty := list -}}
{{- $problem := "" -}}
{{- range regexFindAll $variable $pattern -1 -}}
  {{- $name := trimPrefix "${" . | trimSuffix "}" | trim | lower -}}
  {{- if regexMatch $alwaysEmpty $name -}}
    {{- $empty = append $empty . -}}
  {{- else if not (regexMatch $known $name) -}}
    {{- $problem = printf "the variable %s is unknown" . -}}
  {{- end -}}
{{- end -}}
{{- range regexSplit $variable $pattern -1 -}}
  {{- if regexMatch `[{}$<>]|\.PVC?\.` . }}{{ $problem = printf "%q looks like a broken variable" . }}{{ end -}}
{{- end -}}
{{- with $problem -}}
  {{- fail (printf "%s is %q: %s. Write ${.PVC.namespace}, ${.PVC.name}, ${.PVC.labels.KEY}, ${.PVC.annotations.KEY} or ${.PV.name}. Kubernetes cannot change a pattern, so if the class exists, delete it before you upgrade. That touches no data.\n\n  kubectl delete storageclass %s\n"
    (first $) $pattern . (last $)) -}}
{{- end -}}
{{- uniq $empty | toJson -}}
{{- end -}}
