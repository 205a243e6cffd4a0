{{/* The warnings in the notes. Each is a paragraph, or nothing. `lookup` sees the cluster as it was before the upgrade. */}}

{{- define "nfs-provisioner.warnings" -}}
{{- range list "StrandedVolumes" "NewlyReadValues" "IgnoredSettings" "OtherDefault" "DroppedCapabilities" -}}
{{- with include (printf "nfs-provisioner.warn%s" .) $ | trim }}

{{ . }}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* A server's name in the form in which two spellings of it are equal. */}}
{{- define "nfs-provisioner.comparableServer" -}}
{{- trim . | lower | trimSuffix "/" | trimAll "[]" | trimSuffix "." -}}
{{- end -}}

{{/* PVs of this provisioner that lie outside the export, as after a change of nfs.server or nfs.path. */}}
{{- define "nfs-provisioner.warnStrandedVolumes" -}}
{{- $export := include "nfs-provisioner.export" . | fromJson -}}
{{- $aliases := include "nfs-provisioner.items" .Values.nfs.serverAliases | fromJsonArray -}}
{{- $servers := list -}}
{{- range append $aliases $export.server }}{{ $servers = append $servers (include "nfs-provisioner.comparableServer" .) }}{{ end -}}
{{- $provisioners := append (include "nfs-provisioner.items" .Values.provisionerAliases | fromJsonArray) (include "nfs-provisioner.provisionerName" .) -}}
{{- $inside := printf "%s/" (trimSuffix "/" $export.path) -}}

{{- /* Whoever may make the ClusterRole may list PVs. For others, they are listed only when the export changes. */ -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) -}}
{{- $looks := include "nfs-provisioner.on" (list "rbac.create" (.Values.rbac).create) -}}
{{- if $live -}}
  {{- $variables := (first $live.spec.template.spec.containers).env | default list -}}
  {{- range $name, $value := dict "NFS_SERVER" $export.server "NFS_PATH" $export.path -}}
    {{- $looks = or $looks (not (has (dict "name" $name "value" $value) $variables)) -}}
  {{- end -}}
{{- end -}}

{{- $counts := dict -}}
{{- $otherNames := dict -}}
{{- if $looks -}}
{{- range (lookup "v1" "PersistentVolume" "" "").items -}}
  {{- if and .spec.nfs (has (dig "metadata" "annotations" "pv.kubernetes.io/provisioned-by" "" .) $provisioners) -}}
    {{- $server := include "nfs-provisioner.comparableServer" .spec.nfs.server -}}
    {{- $isInside := hasPrefix $inside (printf "%s/" (clean .spec.nfs.path)) -}}
    {{- if not (and $isInside (has $server $servers)) -}}
      {{- $place := printf "on %s%s" .spec.nfs.server (ternary "" (printf ", outside %s" $export.path) $isInside) -}}
      {{- $_ := set $counts $place (add1 (get $counts $place | default 0)) -}}
      {{- if $isInside }}{{ $_ := set $otherNames $server true }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- $former := include "nfs-provisioner.formerExport" . | fromJson -}}
{{- if $former -}}
This provisioner is leaving {{ $former.server }}:{{ $former.path }}. New claims go to the new export, and the pods of the others go on
writing to the former one until you move them:

  nfs-provisioner move -A {{ empty $former.mountPath | ternary "--no-copy" "--archives" }} --restart
  nfs-provisioner move --status
{{- else if $counts -}}
WARNING: this provisioner now serves {{ $export.server }}:{{ $export.path }}, but some of its PVs name another place:
{{ range $place, $count := $counts }}
  {{ $count }} {{ eq $count 1 | ternary "PV" "PVs" }} {{ $place }}
{{- end }}

Their pods go on writing to the old server and path, and these volumes will not be reclaimed when their claims are deleted.
To move them, name their export in nfs.former.server and nfs.former.path, and run `nfs-provisioner move -A` (docs/moving.md).
{{- with keys $otherNames | sortAlpha }} If it is one server with two names, list the old name in nfs.serverAliases:

  helm upgrade {{ $.Release.Name }} CHART --namespace {{ $.Release.Namespace }} --reset-then-reuse-values --set 'nfs.serverAliases={ {{- concat $aliases . | join "," }}}'
{{- end -}}
{{- end -}}
{{- end -}}

{{/* On a takeover: values that had no effect in the older chart. Each of these is empty unless somebody set it. */}}
{{- define "nfs-provisioner.warnNewlyReadValues" -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) -}}
{{- if dig "metadata" "labels" "chart" "" $live | hasPrefix "nfs-subdir-external-provisioner-" -}}
{{- $sections := dict "image." (list "digest") "nfs." (list "serverAliases" "defaultMode" "defaultUid" "defaultGid")
  "leaderElection." (list "leaseDuration")
  "" (list "extraStorageClasses" "provisionerAliases" "formerClusters" "usageInterval" "httpAddress"
    "topologySpreadConstraints" "podLabels" "extraEnv" "extraVolumes" "extraVolumeMounts") -}}
{{- if include "nfs-provisioner.on" (list "storageClass.create" (.Values.storageClass).create) -}}
  {{- $_ := set $sections "storageClass." (list "mountOptions" "allowedTopologies" "allowSharing" "mountPermissions" "uid"
    "gid" "allowClaimPermissions" "gidMin" "gidMax" "archiveRetention" "autoRestore" "measureUsage" "snapshotEvery" "snapshotsKept") -}}
{{- end -}}
{{- $found := dict -}}
{{- range $prefix, $names := $sections -}}
  {{- $section := empty $prefix | ternary $.Values.AsMap (get $.Values (trimSuffix "." $prefix) | default dict) -}}
  {{- range $names -}}
    {{- $value := get $section . -}}
    {{- if not (has (toJson $value) (list `""` "null" "[]" "{}")) }}{{ $_ := set $found (print $prefix .) $value }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- if $found -}}
WARNING: the older chart ignored these values, and they now take effect:
{{ range $key, $value := $found }}
  {{ $key }}: {{ toJson $value }}
{{- end }}

{{ if hasKey $found "storageClass.mountOptions" -}}
New volumes are mounted with storageClass.mountOptions in place of nfs.mountOptions. Existing PVs keep their options.
{{ end -}}
To drop one, upgrade again with --reset-then-reuse-values --set KEY=null.
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Settings of a class that are accepted only because the older provisioner ignored them too. */}}
{{- define "nfs-provisioner.warnIgnoredSettings" -}}
{{- $classes := .Values.extraStorageClasses | default list -}}
{{- if include "nfs-provisioner.on" (list "storageClass.create" (.Values.storageClass).create) -}}
  {{- $classes = prepend $classes .Values.storageClass -}}
{{- end -}}
{{- range $classes -}}
{{- $name := include "nfs-provisioner.text" .name -}}
{{- if and (include "nfs-provisioner.asBoolean" .onDelete) (not (hasKey (.annotations | default dict) "nfs-provisioner/onDelete")) -}}
{{- $erases := include "nfs-provisioner.asBoolean" .archiveOnDelete | eq "false" }}

WARNING: the class {{ $name }} has onDelete: {{ .onDelete }}, which is not a policy and is ignored.
archiveOnDelete decides, so a reclaimed volume's data is {{ ternary "ERASED" "archived" $erases }}. To choose, set onDelete to archive, delete or retain.
{{- end -}}
{{- with include "nfs-provisioner.checkPattern" (list "pathPattern" .pathPattern $name) | fromJsonArray }}

WARNING: in the pathPattern of the class {{ $name }}, {{ join " and " . }} will always be empty text, and so cannot tell
one claim's directory from another's. ${.PV.name} is the variable that differs for every volume.
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.warnOtherDefault" -}}
{{- range $own := include "nfs-provisioner.classes" . | fromJsonArray -}}
{{- if include "nfs-provisioner.isDefault" $own -}}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
{{- if and (include "nfs-provisioner.isDefault" .) (not (include "nfs-provisioner.inRelease" (list $ .))) }}

WARNING: {{ .metadata.name }} is a default class too, so a claim that names no class may not get {{ $own.metadata.name }}. Run:

  kubectl annotate storageclass {{ .metadata.name }} storageclass.kubernetes.io/is-default-class=false --overwrite
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.warnDroppedCapabilities" -}}
{{- if and (include "nfs-provisioner.wantsOwnerCapabilities" .) (not (include "nfs-provisioner.ownerCapabilities" . | fromJsonArray)) -}}
WARNING: securityContext.capabilities.drop names SETUID or SETGID, so the provisioner cannot act as the owner of a file.
Where the server squashes root, it cannot then copy or erase private files. Drop ALL instead, or set actAsOwner=false.
{{- end -}}
{{- end -}}
