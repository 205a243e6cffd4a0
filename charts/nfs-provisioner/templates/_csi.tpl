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

{{/* Without its plugin a PV can be neither mounted nor unmounted, and nobody reclaims it. */}}
{{- define "nfs-provisioner.refuseDroppingDriver" -}}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) -}}
{{- range dig "spec" "template" "spec" "containers" list $deployment -}}
{{- range .env -}}
{{- if and (eq .name "CSI_DRIVER_NAME") .value (ne (toString .value) (include "nfs-provisioner.driverName" $)) -}}
  {{- $driver := .value -}}
  {{- $volumes := list -}}
  {{- range (lookup "v1" "PersistentVolume" "" "").items -}}
    {{- if eq (dig "spec" "csi" "driver" "" .) $driver }}{{ $volumes = append $volumes .metadata.name }}{{ end -}}
  {{- end -}}
  {{- with $volumes -}}
PVs such as {{ first . }} have the driver {{ $driver }}, and could no longer be mounted. Keep csi.enabled=true and csi.driverName={{ $driver }} until they are gone.
  {{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Under `helm template` the version is a guess, and `lookup` finds nothing. */}}
{{- define "nfs-provisioner.refuseOldKubelets" -}}
{{- if and (include "nfs-provisioner.driverName" .) (semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version)
  (lookup "storage.k8s.io/v1" "CSIDriver" "" "") -}}
csi.enabled is true, but the node plugin needs Kubernetes 1.29, and this is {{ .Capabilities.KubeVersion.Version }}. All else works without it.
{{- end -}}
{{- end -}}
