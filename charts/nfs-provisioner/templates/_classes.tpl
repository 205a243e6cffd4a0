{{/* Every StorageClass of the release, as a JSON list of manifests. */}}
{{- define "nfs-provisioner.classes" -}}
{{- $classes := list -}}
{{- if include "nfs-provisioner.on" (list "storageClass.create" (.Values.storageClass).create) -}}
  {{- $classes = append $classes (include "nfs-provisioner.class" (list . "storageClass" .Values.storageClass) | fromJson) -}}
{{- end -}}
{{- range $index, $given := .Values.extraStorageClasses | default list -}}
  {{- $values := mergeOverwrite (dict "allowVolumeExpansion" true "archiveOnDelete" true) $given -}}
  {{- $classes = append $classes (include "nfs-provisioner.class" (list $ (printf "extraStorageClasses[%d]" $index) $values) | fromJson) -}}
{{- end -}}

{{- $names := list -}}
{{- $defaults := list -}}
{{- range $classes -}}
  {{- if has .metadata.name $names -}}
    {{- fail (printf "extraStorageClasses repeats the name %q: give each class its own" .metadata.name) -}}
  {{- end -}}
  {{- $names = append $names .metadata.name -}}
  {{- if include "nfs-provisioner.isDefault" . -}}
    {{- $defaults = append $defaults .metadata.name -}}
  {{- end -}}
{{- end -}}
{{- if gt (len $defaults) 1 -}}
  {{- fail (printf "defaultClass is true for %s: a cluster has one default class" (join " and " $defaults)) -}}
{{- end -}}
{{- toJson $classes -}}
{{- end -}}

{{/* Something if a StorageClass is marked as the default. */}}
{{- define "nfs-provisioner.isDefault" -}}
{{- if eq (get (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class") "true" }}true{{ end -}}
{{- end -}}

{{/* (list ROOT CLASS): the export that a StorageClass names, as JSON. Empty if there is no such export. */}}
{{- define "nfs-provisioner.exportOf" -}}
{{- $name := (include "nfs-provisioner.annotatedSettings" (last .) | fromJson).export | default "default" -}}
{{- $found := dict -}}
{{- range include "nfs-provisioner.exports" (first .) | fromJsonArray }}{{ if eq .name $name }}{{ $found = . }}{{ end }}{{ end -}}
{{- toJson $found -}}
{{- end -}}

{{/* (list ROOT KEY VALUES): one class. */}}
{{- define "nfs-provisioner.class" -}}
{{- $root := index . 0 -}}
{{- $key := index . 1 -}}
{{- $values := index . 2 -}}
{{- $name := include "nfs-provisioner.text" $values.name -}}
{{- if not (regexMatch `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$` $name) -}}
  {{- fail (printf "%s.name is %q: a class's name has only lower-case a to z, digits, \"-\" and \".\"" $key $name) -}}
{{- end -}}

{{- /* These three are exactly what earlier charts made of the same values, untrimmed, to compare with a class of theirs. */ -}}
{{- $parameters := dict "archiveOnDelete" (kindIs "invalid" $values.archiveOnDelete | ternary "" (toString $values.archiveOnDelete)) -}}
{{- range list "onDelete" "pathPattern" -}}
  {{- if get $values . }}{{ $_ := set $parameters . (toString (get $values .)) }}{{ end -}}
{{- end -}}

{{- $annotations := include "nfs-provisioner.textMap" $values.annotations | fromYaml -}}
{{- if include "nfs-provisioner.on" (list (printf "%s.defaultClass" $key) $values.defaultClass) -}}
  {{- $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" -}}
{{- end -}}
{{- range $parameter, $reader := dict "mountPermissions" "mode" "uid" "number" "gid" "number" "gidMin" "number" "gidMax" "number"
  "allowSharing" "boolean" "allowClaimPermissions" "boolean" "autoRestore" "boolean" "measureUsage" "boolean"
  "enforceSize" "boolean" "thin" "boolean" -}}
  {{- with include (printf "nfs-provisioner.%s" $reader) (list (printf "%s.%s" $key $parameter) (get $values $parameter)) -}}
    {{- $_ := set $annotations (printf "nfs-provisioner/%s" $parameter) . -}}
  {{- end -}}
{{- end -}}
{{- with include "nfs-provisioner.word" $values.export }}{{ $_ := set $annotations "nfs-provisioner/export" . }}{{ end -}}
{{- range $parameter, $reader := dict "snapshotEvery" "interval" "snapshotsKept" "tiers" "backupEvery" "interval" "backupsKept" "tiers" -}}
  {{- with include (printf "nfs-provisioner.%s" $reader) (list (printf "%s.%s" $key $parameter) (get $values $parameter)) -}}
    {{- $_ := set $annotations (printf "nfs-provisioner/%s" $parameter) . -}}
  {{- end -}}
{{- end -}}
{{- with include "nfs-provisioner.text" $values.timeZone }}{{ $_ := set $annotations "nfs-provisioner/timeZone" . }}{{ end -}}
{{- if include "nfs-provisioner.text" $values.backupFrom -}}
  {{- $_ := set $annotations "nfs-provisioner/backupFrom" (include "nfs-provisioner.choice" (list (printf "%s.backupFrom" $key) $values.backupFrom "snapshot" "volume")) -}}
{{- end -}}
{{- $every := get $annotations "nfs-provisioner/backupEvery" | lower -}}
{{- if not (or (has $every (list "" "never" "off" "false" "0")) (include "nfs-provisioner.backupName" $root)) -}}
  {{- fail (printf "%s.backupEvery is set, but there is nowhere to send backups: set backup.repository, backup.secret and backup.name" $key) -}}
{{- end -}}
{{- with include "nfs-provisioner.retention" (list (printf "%s.archiveRetention" $key) $values.archiveRetention) -}}
  {{- $_ := set $annotations "nfs-provisioner/archiveRetention" . -}}
{{- end -}}

{{- $class := dict "apiVersion" "storage.k8s.io/v1" "kind" "StorageClass"
  "metadata" (dict "name" $name "labels" (include "nfs-provisioner.labels" $root | fromYaml) "annotations" $annotations)
  "provisioner" (include "nfs-provisioner.provisionerName" $root)
  "parameters" $parameters
  "allowVolumeExpansion" (include "nfs-provisioner.on" (list (printf "%s.allowVolumeExpansion" $key) $values.allowVolumeExpansion) | eq "true")
  "reclaimPolicy" (include "nfs-provisioner.choice" (list (printf "%s.reclaimPolicy" $key) $values.reclaimPolicy "Delete" "Retain"))
  "volumeBindingMode" (include "nfs-provisioner.choice" (list (printf "%s.volumeBindingMode" $key) $values.volumeBindingMode "Immediate" "WaitForFirstConsumer")) -}}
{{- $export := include "nfs-provisioner.exportOf" (list $root $class) | fromJson -}}
{{- if not $export -}}
  {{- $names := list -}}
  {{- range include "nfs-provisioner.exports" $root | fromJsonArray }}{{ $names = append $names .name }}{{ end -}}
  {{- fail (printf "%s.export is %q, and no export has that name: write one of %s, or add it to extraExports"
    $key (include "nfs-provisioner.annotatedSettings" $class | fromJson).export (join ", " $names)) -}}
{{- end -}}
{{- with include "nfs-provisioner.mountOptions" (list (printf "%s.mountOptions" $key) $values.mountOptions) | fromJsonArray
  | default $export.mountOptions -}}
  {{- $_ := set $class "mountOptions" . -}}
{{- end -}}
{{- with $values.allowedTopologies }}{{ $_ := set $class "allowedTopologies" . }}{{ end -}}

{{- include "nfs-provisioner.applyVolumeType" (list $root $key $values $class) -}}
{{- $_ := include "nfs-provisioner.checkPattern" (list (printf "%s.pathPattern" $key) $parameters.pathPattern $name) -}}
{{- include "nfs-provisioner.checkGidRange" (list $key $class) -}}
{{- $policy := include "nfs-provisioner.policy" (list $key $class) -}}
{{- $live := lookup "storage.k8s.io/v1" "StorageClass" "" $name -}}
{{- include "nfs-provisioner.refuseImmutableChange" (list $root $key $class $live) -}}
{{- include "nfs-provisioner.annotatePolicy" (list $class $live $policy) -}}
{{- toJson $class -}}
{{- end -}}

{{/*
(list CLASS LIVE POLICY): parameters cannot change, so the policy becomes an annotation of CLASS. A live class keeps its
parameters. Any other gets the default ones whatever its policy, since `helm template` cannot see whether it exists.
Values that have the annotation themselves keep theirs as parameters: that is how `helm template` fits an older class.
*/}}
{{- define "nfs-provisioner.annotatePolicy" -}}
{{- $class := index . 0 -}}
{{- $live := index . 1 -}}
{{- $isAnnotated := (include "nfs-provisioner.annotatedSettings" $class | fromJson).ondelete -}}
{{- $fixed := dict "archiveOnDelete" "true" -}}
{{- if $live -}}
  {{- $fixed = $live.parameters | default dict -}}
{{- else if $isAnnotated -}}
  {{- $fixed = $class.parameters -}}
{{- end -}}
{{- $parameters := merge (omit $fixed "pathPattern" "volumeType") (pick $class.parameters "pathPattern" "volumeType") -}}
{{- if and (not $isAnnotated) (ne (toJson $parameters) (toJson $class.parameters)) -}}
  {{- $_ := set $class.metadata.annotations "nfs-provisioner/onDelete" (last .) -}}
{{- end -}}
{{- $_ := set $class "parameters" $parameters -}}
{{- end -}}

{{/* (list ROOT KEY CLASS LIVE): a change that this release's class cannot take stops the upgrade before it has touched anything. */}}
{{- define "nfs-provisioner.refuseImmutableChange" -}}
{{- $root := index . 0 -}}
{{- $class := index . 2 -}}
{{- $live := index . 3 -}}
{{- if include "nfs-provisioner.inRelease" (list $root $live) -}}
  {{- $liveParameters := $live.parameters | default dict -}}
  {{- $isCsi := eq $class.provisioner (include "nfs-provisioner.driverName" $root) -}}
  {{- range $field, $pair := dict
    (ternary "csi" "provisionerName" $isCsi) (list $live.provisioner $class.provisioner)
    "volumeType" (list (get $liveParameters "volumeType") (get $class.parameters "volumeType"))
    "reclaimPolicy" (list $live.reclaimPolicy $class.reclaimPolicy)
    "volumeBindingMode" (list $live.volumeBindingMode $class.volumeBindingMode)
    "pathPattern" (list (get $liveParameters "pathPattern") (get $class.parameters "pathPattern")) -}}
    {{- if ne (first $pair) (last $pair) -}}
      {{- $hint := eq $field "provisionerName" | ternary " Put the old name in provisionerAliases, or its volumes are never reclaimed." "" -}}
      {{- fail (printf "%s.%s would change from %q to %q, and Kubernetes cannot change that on a class. Keep the old value, or delete the class, which touches no data, and upgrade again. Annotations that you set on it by hand go with it.%s\n\n  kubectl delete storageclass %s\n"
        (index $ 1) $field (first $pair) (last $pair) $hint $class.metadata.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
