{{/* The export as JSON: server, path, mountOptions, accessMode, and its root's rootMountOptions and rootName. */}}
{{- define "nfs-provisioner.export" -}}
{{- $server := include "nfs-provisioner.text" (.Values.nfs).server -}}
{{- $path := include "nfs-provisioner.text" (.Values.nfs).path -}}

{{- /* Either field may hold server:/path or nfs://server/path. */ -}}
{{- $address := `^(?i:nfs://)([^/]+?):?(/.*)$|^([^/]+):(/.*)$` -}}
{{- if regexMatch $address $path -}}
  {{- $named := regexReplaceAll $address $path "${1}${3}" -}}
  {{- if and $server (ne (lower $server) (lower $named)) -}}
    {{- fail (printf "nfs.path names the server %q, but nfs.server is %q: give it once" $named $server) -}}
  {{- end -}}
  {{- $server = $named -}}
  {{- $path = regexReplaceAll $address $path "${2}${4}" -}}
{{- else if regexMatch $address $server -}}
  {{- $named := regexReplaceAll $address $server "${2}${4}" -}}
  {{- if and $path (ne $path "/nfs-storage") (ne (clean $path) (clean $named)) -}}
    {{- fail (printf "nfs.server names the path %q, but nfs.path is %q: give it once" $named $path) -}}
  {{- end -}}
  {{- $path = $named -}}
  {{- $server = regexReplaceAll $address $server "${1}${3}" -}}
{{- end -}}

{{- $server = $server | trim | trimSuffix "/" | lower | required "nfs.server is required: the NFS server's host name or address" -}}
{{- if regexMatch `^\[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*\]?$` $server -}}
  {{- $server = printf "[%s]" (trimAll "[]" $server) -}}
{{- else if regexMatch `:[0-9]+$` $server -}}
  {{- fail (printf "nfs.server is %q: give the port in nfs.mountOptions, as port=%s" $server (regexFind "[0-9]+$" $server)) -}}
{{- else if not (regexMatch `^[a-z0-9_][a-z0-9_.-]*$` $server) -}}
  {{- fail (printf "nfs.server is %q: write one host name, IPv4 or IPv6 address, or server:/path" $server) -}}
{{- end -}}
{{- if or (not (hasPrefix "/" $path)) (regexMatch `[[:cntrl:]]|/\.\.(/|$)` $path) -}}
  {{- fail (printf "nfs.path is %q: write the export's absolute path on one line and without \"..\", such as /srv/nfs" $path) -}}
{{- end -}}

{{- $options := include "nfs-provisioner.mountOptions" (list "nfs.mountOptions" (.Values.nfs).mountOptions) | fromJsonArray -}}
{{- $root := dict "server" $server "path" (clean $path)
  "mountOptions" (include "nfs-provisioner.rootMountOptions" (list . $options) | fromJsonArray)
  "accessMode" (include "nfs-provisioner.rootAccessMode" .) -}}
{{- /* A bound pair cannot change, and a mount keeps its options. So any change makes a new pair, and new pods. */ -}}
{{- $hash := list .Release.Namespace $root | toJson | sha256sum | trunc 8 -}}
{{- dict "server" $root.server "path" $root.path "accessMode" $root.accessMode "mountOptions" $options
  "rootMountOptions" $root.mountOptions "rootName" (printf "%s-root-%s" (include "nfs-provisioner.fullname" .) $hash) | toJson -}}
{{- end -}}

{{/* The access mode of the root's PV. Of several, it takes the one that allows the most. */}}
{{- define "nfs-provisioner.rootAccessMode" -}}
{{- $modes := list "ReadWriteMany" "ReadWriteOnce" "ReadOnlyMany" -}}
{{- /* Only CSI volumes have ReadWriteOncePod. */ -}}
{{- $synonyms := dict "rwx" "ReadWriteMany" "rwo" "ReadWriteOnce" "rox" "ReadOnlyMany" "readwriteoncepod" "ReadWriteOnce" -}}
{{- $given := list -}}
{{- range include "nfs-provisioner.items" (.Values.storageClass).accessModes | fromJsonArray -}}
  {{- $given = append $given (include "nfs-provisioner.choice" (concat (list "storageClass.accessModes" (get $synonyms (lower .) | default .)) $modes)) -}}
{{- end -}}
{{- $chosen := first $modes -}}
{{- range reverse $modes }}{{ if has . $given }}{{ $chosen = . }}{{ end }}{{ end -}}
{{- $chosen -}}
{{- end -}}

{{/*
(list ROOT OPTIONS): the options of the provisioner's own mount, as a JSON list. It must see other nodes' changes
promptly, so it gets none that prolong caching. If a class has one, it also gets nosharecache, since a node's mounts of
one export may otherwise share a cache, and the options of the first.
*/}}
{{- define "nfs-provisioner.rootMountOptions" -}}
{{- $values := (first .).Values -}}
{{- $all := last . -}}
{{- range prepend ($values.extraStorageClasses | default list) ($values.storageClass | default dict) -}}
  {{- $all = concat $all (include "nfs-provisioner.items" .mountOptions | fromJsonArray) -}}
{{- end -}}
{{- $kept := last . -}}
{{- range $all -}}
  {{- if include "nfs-provisioner.prolongsCaching" (lower (nospace .)) -}}
    {{- $kept = append (without $kept . "sharecache" "nosharecache") "nosharecache" -}}
  {{- end -}}
{{- end -}}
{{- toJson $kept -}}
{{- end -}}

{{/* Something if a mount option may make a node trust its cache for longer than Linux does by default. */}}
{{- define "nfs-provisioner.prolongsCaching" -}}
{{- $name := splitList "=" . | first -}}
{{- $value := splitList "=" . | last -}}
{{- $defaults := dict "actimeo" 3 "acregmin" 3 "acregmax" 60 "acdirmin" 30 "acdirmax" 60 -}}
{{- if hasKey $defaults $name -}}
  {{- if or (not (regexMatch "^[0-9]+$" $value)) (gt (atoi $value) (get $defaults $name)) }}true{{ end -}}
{{- else if or (has $name (list "nocto" "fsc" "softreval")) (eq . "lookupcache=all") -}}
  true
{{- end -}}
{{- end -}}
