{{/* The warnings in the notes. Each is a paragraph, or nothing. `lookup` sees the cluster as it was before the upgrade. */}}

{{- define "nfs-provisioner.warnings" -}}
{{- range list "DrainingExports" "ClosedClasses" "StrandedVolumes" "NewlyReadValues" "IgnoredSettings" "OtherDefault" "DroppedCapabilities" -}}
{{- with include (printf "nfs-provisioner.warn%s" .) $ | trim }}

{{ . }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.warnDrainingExports" -}}
{{- $draining := list -}}
{{- $flags := list -}}
{{- range include "nfs-provisioner.exports" . | fromJsonArray -}}
  {{- if .draining -}}
    {{- $draining = append $draining (set . "flag" (empty .mountPath | ternary "--no-copy" "--archives")) -}}
    {{- $flags = append $flags .flag -}}
  {{- end -}}
{{- end -}}
{{- range $draining }}

This provisioner is leaving {{ .server }}:{{ .path }}
{{- if .lost -}}
, the lost export {{ .name }}. Its claims have no data until you put a copy
where they are going, and move them:
{{- else if eq .name "former" -}}
. New claims go to the new export, and the pods of the others go on
writing to the former one until you move them:
{{- else -}}
, the export {{ .name }}. It gets no new volume, and the pods of its claims go on
writing to it until you move them:
{{- end }}
{{- /* -A takes every draining export, and --no-copy must not reach one that can be copied. */}}

  nfs-provisioner move {{ eq (len (uniq $flags)) 1 | ternary "-A" "NAMESPACE/CLAIM" }} {{ .flag }} --restart
  nfs-provisioner move --status{{ if $.Values.extraExports }} --export {{ .name }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.warnClosedClasses" -}}
{{- range $class := include "nfs-provisioner.classes" . | fromJsonArray -}}
{{- $export := include "nfs-provisioner.exportOf" (list $ $class) | fromJson -}}
{{- with include "nfs-provisioner.whyClosed" $export }}

WARNING: the class {{ $class.metadata.name }} names the export {{ $export.name }}, which is {{ . }}, so its new claims stay Pending
and `helm test` skips it. To serve them, give the class another export.
{{- end -}}
{{- end -}}
{{- end -}}

{{/* PVs of this provisioner that lie outside every export, as after a change of nfs.server or nfs.path. */}}
{{- define "nfs-provisioner.warnStrandedVolumes" -}}
{{- $exports := include "nfs-provisioner.exports" . | fromJsonArray -}}
{{- $export := first $exports -}}
{{- $provisioners := append (include "nfs-provisioner.items" .Values.provisionerAliases | fromJsonArray) (include "nfs-provisioner.provisionerName" .) -}}
{{- $inside := printf "%s/" (trimSuffix "/" $export.path) -}}

{{- /* Whoever may make the ClusterRole may list PVs. For others, they are listed only when an export changes. */ -}}
{{- $looks := include "nfs-provisioner.on" (list "rbac.create" (.Values.rbac).create) -}}
{{- with $live := include "nfs-provisioner.liveVariables" . | fromJson -}}
  {{- range $name, $value := dict "NFS_SERVER" $export.server "NFS_PATH" $export.path "EXTRA_EXPORTS" (include "nfs-provisioner.extraExports" $) -}}
    {{- $looks = or $looks (ne (get $live $name) $value) -}}
  {{- end -}}
{{- end -}}
{{- /* The advice below is to set nfs.former. */ -}}
{{- range $exports }}{{ if eq .name "former" }}{{ $looks = false }}{{ end }}{{ end -}}

{{- $counts := dict -}}
{{- $otherNames := dict -}}
{{- if $looks -}}
{{- range (lookup "v1" "PersistentVolume" "" "").items -}}
  {{- if and .spec.nfs (has (dig "metadata" "annotations" "pv.kubernetes.io/provisioned-by" "" .) $provisioners) -}}
    {{- $server := include "nfs-provisioner.comparableServer" .spec.nfs.server -}}
    {{- $isInside := hasPrefix $inside (printf "%s/" (clean .spec.nfs.path)) -}}
    {{- if not (include "nfs-provisioner.isOnExports" (list $exports $server .spec.nfs.path)) -}}
      {{- $place := printf "on %s%s" .spec.nfs.server (ternary "" (printf ", outside %s" $export.path) $isInside) -}}
      {{- $_ := set $counts $place (add1 (get $counts $place | default 0)) -}}
      {{- if $isInside }}{{ $_ := set $otherNames $server true }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- if $counts -}}
WARNING: this provisioner now serves {{ $export.server }}:{{ $export.path }}, but some of its PVs name another place:
{{ range $place, $count := $counts }}
  {{ $count }} {{ eq $count 1 | ternary "PV" "PVs" }} {{ $place }}
{{- end }}

Their pods go on writing to the old server and path, and these volumes will not be reclaimed when their claims are deleted.
To move them, name their export in nfs.former.server and nfs.former.path, and run `nfs-provisioner move -A` (docs/moving.md).
{{- with keys $otherNames | sortAlpha }} If it is one server with two names, list the old name in nfs.serverAliases:

  helm upgrade {{ $.Release.Name }} CHART --namespace {{ $.Release.Namespace }} --reset-then-reuse-values --set 'nfs.serverAliases={ {{- concat $export.serverAliases . | join "," }}}'
{{- end -}}
{{- end -}}
{{- end -}}

{{/* On a takeover: values that had no effect in the older chart. Each of these is empty unless somebody set it. */}}
{{- define "nfs-provisioner.warnNewlyReadValues" -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) -}}
{{- if dig "metadata" "labels" "chart" "" $live | hasPrefix "nfs-subdir-external-provisioner-" -}}
{{- $sections := dict "image." (list "digest") "nfs." (list "serverAliases" "defaultMode" "defaultUid" "defaultGid")
  "leaderElection." (list "leaseDuration")
  "" (list "extraExports" "extraStorageClasses" "provisionerAliases" "formerClusters" "usageInterval" "httpAddress"
    "topologySpreadConstraints" "podLabels" "extraEnv" "extraVolumes" "extraVolumeMounts") -}}
{{- if include "nfs-provisioner.on" (list "storageClass.create" (.Values.storageClass).create) -}}
  {{- $_ := set $sections "storageClass." (list "export" "mountOptions" "allowedTopologies" "allowSharing" "mountPermissions" "uid"
    "gid" "allowClaimPermissions" "gidMin" "gidMax" "archiveRetention" "autoRestore" "measureUsage" "snapshotEvery" "snapshotsKept" "timeZone"
    "backupEvery" "backupsKept" "backupFrom") -}}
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
