{{/* The capabilities with which the provisioner acts as each file's owner. */}}

{{/*
Something if the provisioner will run as root. The container's settings override the pod's. OpenShift gives a pod that
names no user one of its own, and admits none that adds a capability.
*/}}
{{- define "nfs-provisioner.runsAsRoot" -}}
{{- $set := dict -}}
{{- range list .Values.podSecurityContext .Values.securityContext -}}
  {{- range $name, $value := pick (. | default dict) "runAsUser" "runAsNonRoot" -}}
    {{- with include "nfs-provisioner.text" $value }}{{ $_ := set $set $name . }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $user := $set.runAsUser | default (.Capabilities.APIVersions.Has "security.openshift.io/v1" | ternary "assigned" "0") -}}
{{- if and (eq $user "0") (ne (get $set "runAsNonRoot") "true") }}true{{ end -}}
{{- end -}}

{{/* Something if actAsOwner applies. Unset means true, since --reuse-values brings no new defaults. */}}
{{- define "nfs-provisioner.wantsOwnerCapabilities" -}}
{{- if include "nfs-provisioner.boolean" (list "actAsOwner" .Values.actAsOwner) | ne "false" -}}
  {{- include "nfs-provisioner.runsAsRoot" . -}}
{{- end -}}
{{- end -}}

{{/* Those to add, as a JSON list. None if securityContext drops one by name, since one alone is of no use. */}}
{{- define "nfs-provisioner.ownerCapabilities" -}}
{{- $added := list -}}
{{- if include "nfs-provisioner.wantsOwnerCapabilities" . -}}
  {{- $given := (.Values.securityContext | default dict).capabilities | default dict -}}
  {{- if or (not (kindIs "map" $given)) (not (kindIs "slice" ($given.add | default list))) -}}
    {{- fail (printf "securityContext.capabilities is %s: write a map of lists, as in {drop: [ALL], add: [CHOWN]}" (toJson $given)) -}}
  {{- end -}}
  {{- if not (regexMatch `(?i)"(CAP_)?SET[UG]ID"` (toJson $given.drop)) }}{{ $added = list "SETUID" "SETGID" }}{{ end -}}
{{- end -}}
{{- toJson $added -}}
{{- end -}}
