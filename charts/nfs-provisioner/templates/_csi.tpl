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
{{- include "nfs-provisioner.imageOfTarget" (list . "node" "csi.image" .Values.csi.image "node plugin") -}}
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

{{/* An upgrade after which no plugin would mount a PV that one mounts now. */}}
{{- define "nfs-provisioner.refuseStrandingDriver" -}}
{{- $live := include "nfs-provisioner.liveVariables" . | fromJson -}}
{{- with $driver := $live.CSI_DRIVER_NAME -}}
  {{- $exports := include "nfs-provisioner.exports" $ | fromJsonArray -}}
  {{- $liveExports := include "nfs-provisioner.exportsOfVariables" $live | fromJsonArray -}}
  {{- $reason := "" -}}
  {{- range (lookup "v1" "PersistentVolume" "" "").items -}}
    {{- if eq (dig "spec" "csi" "driver" "" .) $driver -}}
      {{- $at := .spec.csi.volumeAttributes | default dict -}}
      {{- $path := printf "%s/%s" (get $at "share") (get $at "subDir") -}}
      {{- $isServed := include "nfs-provisioner.isOnExports" (list $liveExports (get $at "server") $path) -}}
      {{- $staysServed := include "nfs-provisioner.isOnExports" (list $exports (get $at "server") $path) -}}
      {{- if ne $driver (include "nfs-provisioner.driverName" $) -}}
        {{- $reason = printf "PVs such as %s have the driver %s, and could no longer be mounted. Keep csi.enabled=true and csi.driverName=%s until they are gone." .metadata.name $driver $driver -}}
      {{- else if and $isServed (not $staysServed) -}}
        {{- $reason = printf "PVs such as %s are on %s:%s, and could no longer be mounted: the node plugin mounts only this release's exports. Name that export in nfs.former, or in extraExports with draining: true, until `nfs-provisioner move` has moved them. If only the server's name has changed, put the old one in that export's serverAliases." .metadata.name $at.server $at.share -}}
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
