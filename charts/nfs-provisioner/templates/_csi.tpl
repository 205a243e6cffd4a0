{{/* The node plugin's name, or nothing while it is off. */}}
{{- define "nfs-provisioner.driverName" -}}
{{- if include "nfs-provisioner.on" (list "csi.enabled" (.Values.csi).enabled) -}}
  {{- $name := include "nfs-provisioner.word" .Values.csi.driverName | default (printf "%s.nfs-provisioner.csi" .Release.Name) -}}
  {{- if or (gt (len $name) 63) (not (regexMatch `^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$` $name)) -}}
    {{- fail (printf "csi.driverName is %q: write a name of at most 63 letters, digits, dashes and dots, such as nfs.example.com" $name) -}}
  {{- end -}}
  {{- if has $name (append (include "nfs-provisioner.items" .Values.provisionerAliases | fromJsonArray) (include "nfs-provisioner.provisionerName" .)) -}}
    {{- fail (printf "csi.driverName is %q, which is also in storageClass.provisionerName or provisionerAliases: give the driver a name of its own" $name) -}}
  {{- end -}}
  {{- $name -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.nodeImage" -}}
{{- $image := include "nfs-provisioner.image" . -}}
{{- with include "nfs-provisioner.text" .Values.csi.image -}}
  {{- . -}}
{{- else -}}
  {{- if contains "@" $image -}}
    {{- fail "csi.image is empty, and the provisioner's image is pinned by a digest: give the node plugin's image with its own digest" -}}
  {{- end -}}
  {{- regexReplaceAll `(:[^/:]*)$` $image "-node${1}" -}}
{{- end -}}
{{- end -}}

{{/* (list ROOT KEY VALUES CLASS): gives CLASS the provisioner and the type that VALUES ask for. */}}
{{- define "nfs-provisioner.applyVolumeType" -}}
{{- $key := index . 1 -}}
{{- $values := index . 2 -}}
{{- $class := index . 3 -}}
{{- $isCsi := include "nfs-provisioner.on" (list (printf "%s.csi" $key) $values.csi) -}}
{{- if $isCsi -}}
  {{- $_ := set $class "provisioner" (include "nfs-provisioner.driverName" (first .)
    | required (printf "%s.csi is true, but the node plugin is off: set csi.enabled=true" $key)) -}}
{{- end -}}
{{- if include "nfs-provisioner.choice" (list (printf "%s.volumeType" $key) $values.volumeType "directory" "disk") | eq "disk" -}}
  {{- if not $isCsi }}{{ fail (printf "%s.volumeType is disk, which only the node plugin can mount: set %s.csi=true" $key $key) }}{{ end -}}
  {{- range $class.mountOptions -}}
    {{- if regexMatch `^((nfs)?vers=[^4].*|v[23]|nolock|soft|softerr|local_lock=(all|flock|posix))$` . -}}
      {{- fail (printf "%s has the mount option %q, so nothing could keep a second node from writing to a disk: set %s.mountOptions, such as [nfsvers=4.2, hard]" $key . $key) -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $class.parameters "volumeType" "disk" -}}
{{- end -}}
{{- end -}}

{{/* (list EXPORT ALIASES ATTRIBUTES): something if the plugin takes a PV with these attributes to be on that export. */}}
{{- define "nfs-provisioner.isOnExport" -}}
{{- $export := first . -}}
{{- $attributes := last . -}}
{{- $path := printf "%s/%s" (get $attributes "share") (get $attributes "subDir") | clean -}}
{{- if and $export (hasPrefix (printf "%s/" (trimSuffix "/" $export.path)) (printf "%s/" $path)) -}}
  {{- range append (index . 1) $export.server -}}
    {{- if eq (include "nfs-provisioner.comparableServer" .) (include "nfs-provisioner.comparableServer" (get $attributes "server")) }}true{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* An upgrade after which no plugin would mount a PV that one mounts now. */}}
{{- define "nfs-provisioner.refuseStrandingDriver" -}}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) -}}
{{- $live := dict -}}
{{- range dig "spec" "template" "spec" "containers" list $deployment -}}
  {{- range .env }}{{ $_ := set $live .name (.value | default "") }}{{ end -}}
{{- end -}}
{{- with $driver := $live.CSI_DRIVER_NAME -}}
  {{- $export := include "nfs-provisioner.export" $ | fromJson -}}
  {{- $former := include "nfs-provisioner.formerExport" $ | fromJson -}}
  {{- $aliases := include "nfs-provisioner.items" $.Values.nfs.serverAliases | fromJsonArray -}}
  {{- $formerAliases := include "nfs-provisioner.items" $former.aliases | fromJsonArray -}}
  {{- $liveExport := dict "server" (get $live "NFS_SERVER") "path" (get $live "NFS_PATH") -}}
  {{- $liveFormer := empty $live.FORMER_NFS_PATH | ternary dict (dict "server" (get $live "FORMER_NFS_SERVER") "path" $live.FORMER_NFS_PATH) -}}
  {{- $reason := "" -}}
  {{- range (lookup "v1" "PersistentVolume" "" "").items -}}
    {{- if eq (dig "spec" "csi" "driver" "" .) $driver -}}
      {{- $at := .spec.csi.volumeAttributes | default dict -}}
      {{- $isServed := or (include "nfs-provisioner.isOnExport" (list $liveExport (splitList "," (get $live "NFS_SERVER_ALIASES")) $at))
        (include "nfs-provisioner.isOnExport" (list $liveFormer (splitList "," (get $live "FORMER_NFS_SERVER_ALIASES")) $at)) -}}
      {{- $staysServed := or (include "nfs-provisioner.isOnExport" (list $export $aliases $at))
        (include "nfs-provisioner.isOnExport" (list $former $formerAliases $at)) -}}
      {{- if ne $driver (include "nfs-provisioner.driverName" $) -}}
        {{- $reason = printf "PVs such as %s have the driver %s, and could no longer be mounted. Keep csi.enabled=true and csi.driverName=%s until they are gone." .metadata.name $driver $driver -}}
      {{- else if and $isServed (not $staysServed) -}}
        {{- $reason = printf "PVs such as %s are on %s:%s, and could no longer be mounted: the node plugin mounts only its own export and the former one. Name that export in nfs.former until `nfs-provisioner move` has moved them, or put that server's name in nfs.serverAliases if it is the same." .metadata.name $at.server $at.share -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $reason -}}
{{- end -}}
{{- end -}}

{{/* Under `helm template` the version is a guess, and `lookup` finds nothing. */}}
{{- define "nfs-provisioner.refuseOldKubelets" -}}
{{- if and (include "nfs-provisioner.driverName" .) (semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version)
  (lookup "storage.k8s.io/v1" "CSIDriver" "" "") -}}
csi.enabled is true, but the node plugin needs Kubernetes 1.29, and this is {{ .Capabilities.KubeVersion.Version }}. All else works without it.
{{- end -}}
{{- end -}}
