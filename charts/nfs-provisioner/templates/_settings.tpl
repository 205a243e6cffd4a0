{{/* Rules that span several settings of a class. Each takes (list KEY CLASS), where CLASS is its manifest. */}}

{{/* A class's annotations that are settings, as JSON. The controller reads their names in any letter case. */}}
{{- define "nfs-provisioner.annotatedSettings" -}}
{{- $settings := dict -}}
{{- range $name, $value := .metadata.annotations -}}
  {{- if hasPrefix "nfs-provisioner/" (lower $name) -}}
    {{- $_ := set $settings (lower $name | trimPrefix "nfs-provisioner/") (include "nfs-provisioner.word" $value) -}}
  {{- end -}}
{{- end -}}
{{- toJson $settings -}}
{{- end -}}

{{/* What becomes of a deleted claim's data. A boolean onDelete is ignored, as the older provisioner ignored it. */}}
{{- define "nfs-provisioner.policy" -}}
{{- $key := first . -}}
{{- $parameters := (last .).parameters -}}
{{- $policies := list "archive" "delete" "retain" -}}
{{- $archives := include "nfs-provisioner.boolean" (list (printf "%s.archiveOnDelete" $key) $parameters.archiveOnDelete) | ne "false" -}}
{{- $given := include "nfs-provisioner.word" $parameters.onDelete -}}
{{- $annotated := (include "nfs-provisioner.annotatedSettings" (last .) | fromJson).ondelete | default "" -}}
{{- if has $given $policies -}}
  {{- $given -}}
{{- else if or (not $given) (include "nfs-provisioner.asBoolean" $given) -}}
  {{- ternary "archive" "delete" $archives -}}
{{- else if has $annotated $policies -}}
  {{- $annotated -}}
{{- else -}}
  {{- fail (printf "%s.onDelete is %q: write one of %s. If a class has that parameter already, `helm upgrade` can correct it. `helm template` and Argo CD cannot: there, leave it as it is, and add nfs-provisioner/onDelete: POLICY to %s.annotations"
    $key $parameters.onDelete (join ", " $policies) $key) -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.checkGidRange" -}}
{{- $key := first . -}}
{{- $settings := include "nfs-provisioner.annotatedSettings" (last .) | fromJson -}}
{{- if or $settings.gidmin $settings.gidmax -}}
  {{- if or $settings.gid (not (regexMatch "^((0o)?0*2770)?$" (get $settings "mountpermissions"))) -}}
    {{- fail (printf "%s.gidMin and gidMax give each volume its own group and the mode 2770: remove %s.gid and %s.mountPermissions, or the range" $key $key $key) -}}
  {{- else if not (and $settings.gidmin $settings.gidmax) -}}
    {{- fail (printf "%s.gidMin and %s.gidMax make a range: set both, or neither" $key $key) -}}
  {{- else if or (lt (atoi $settings.gidmin) 1) (gt (atoi $settings.gidmin) (atoi $settings.gidmax)) -}}
    {{- fail (printf "%s.gidMin is %s and %s.gidMax is %s: write a gidMin from 1 up to gidMax" $key $settings.gidmin $key $settings.gidmax) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
