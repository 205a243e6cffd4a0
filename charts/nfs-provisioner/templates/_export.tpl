{{/* (list KEY VALUES FALLBACK): the server and path of an export as JSON. FALLBACK has those that VALUES may lack. */}}
{{- define "nfs-provisioner.address" -}}
{{- $key := first . -}}
{{- $fallback := last . -}}
{{- $server := include "nfs-provisioner.text" (index . 1).server -}}
{{- $path := include "nfs-provisioner.text" (index . 1).path -}}

{{- /* Either field may hold server:/path or nfs://server/path. */ -}}
{{- $address := `^(?i:nfs://)([^/]+?):?(/.*)$|^([^/]+):(/.*)$` -}}
{{- if regexMatch $address $path -}}
  {{- $named := regexReplaceAll $address $path "${1}${3}" -}}
  {{- if and $server (ne (lower $server) (lower $named)) -}}
    {{- fail (printf "%s.path names the server %q, but %s.server is %q: give it once" $key $named $key $server) -}}
  {{- end -}}
  {{- $server = $named -}}
  {{- $path = regexReplaceAll $address $path "${2}${4}" -}}
{{- else if regexMatch $address $server -}}
  {{- $named := regexReplaceAll $address $server "${2}${4}" -}}
  {{- if and $path (ne $path "/nfs-storage") (ne (clean $path) (clean $named)) -}}
    {{- fail (printf "%s.server names the path %q, but %s.path is %q: give it once" $key $named $key $path) -}}
  {{- end -}}
  {{- $path = $named -}}
  {{- $server = regexReplaceAll $address $server "${1}${3}" -}}
{{- end -}}

{{- $server = $server | trim | trimSuffix "/" | lower | default $fallback.server | required "nfs.server is required: the NFS server's host name or address" -}}
{{- if regexMatch `^\[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*\]?$` $server -}}
  {{- $server = printf "[%s]" (trimAll "[]" $server) -}}
{{- else if regexMatch `:[0-9]+$` $server -}}
  {{- fail (printf "%s.server is %q: give the port in %s.mountOptions, as port=%s" $key $server $key (regexFind "[0-9]+$" $server)) -}}
{{- else if not (regexMatch `^[a-z0-9_][a-z0-9_.-]*$` $server) -}}
  {{- fail (printf "%s.server is %q: write one host name, IPv4 or IPv6 address, or server:/path" $key $server) -}}
{{- end -}}
{{- $path = $path | default $fallback.path | default "" -}}
{{- if or (not (hasPrefix "/" $path)) (regexMatch `[[:cntrl:]]|/\.\.(/|$)` $path) -}}
  {{- fail (printf "%s.path is %q: write the export's absolute path on one line and without \"..\", such as /srv/nfs" $key $path) -}}
{{- end -}}

{{- dict "server" $server "path" (clean $path) | toJson -}}
{{- end -}}

{{/* The export as JSON: server, path, mountOptions, accessMode, and its root's rootMountOptions and rootName. */}}
{{- define "nfs-provisioner.export" -}}
{{- $address := include "nfs-provisioner.address" (list "nfs" (.Values.nfs | default dict) dict) | fromJson -}}
{{- $options := include "nfs-provisioner.mountOptions" (list "nfs.mountOptions" (.Values.nfs).mountOptions) | fromJsonArray -}}
{{- $root := dict "server" $address.server "path" $address.path
  "mountOptions" (include "nfs-provisioner.rootMountOptions" (list . $options) | fromJsonArray)
  "accessMode" (include "nfs-provisioner.rootAccessMode" .) -}}
{{- /* A bound pair cannot change, and a mount keeps its options. So any change makes a new pair, and new pods. */ -}}
{{- $hash := list .Release.Namespace $root | toJson | sha256sum | trunc 8 -}}
{{- dict "server" $root.server "path" $root.path "accessMode" $root.accessMode "mountOptions" $options
  "rootMountOptions" $root.mountOptions "rootName" (printf "%s-root-%s" (include "nfs-provisioner.fullname" .) $hash) | toJson -}}
{{- end -}}

{{/* The export that is being left, as JSON like the export's, with aliases, and mountPath if it is mounted. Empty if there is none. */}}
{{- define "nfs-provisioner.formerExport" -}}
{{- $values := (.Values.nfs).former | default dict -}}
{{- $former := dict -}}
{{- if or (include "nfs-provisioner.text" $values.server) (include "nfs-provisioner.text" $values.path) -}}
  {{- $export := include "nfs-provisioner.export" . | fromJson -}}
  {{- $former = include "nfs-provisioner.address" (list "nfs.former" $values $export) | fromJson -}}
  {{- $aliases := include "nfs-provisioner.servers" (list "nfs.former.serverAliases" $values.serverAliases) -}}
  {{- $newNames := list -}}
  {{- range append (include "nfs-provisioner.items" .Values.nfs.serverAliases | fromJsonArray) $export.server -}}
    {{- $newNames = append $newNames (include "nfs-provisioner.comparableServer" .) -}}
  {{- end -}}
  {{- range append (splitList "," $aliases | compact) $former.server -}}
    {{- if and (has (include "nfs-provisioner.comparableServer" .) $newNames) (hasPrefix (printf "%s/" (trimSuffix "/" $export.path)) (printf "%s/" $former.path)) -}}
      {{- fail (printf "nfs.former is %s:%s, which counts as part of the new export %s:%s, so its volumes would look moved. Give it another server or path, or take %s out of nfs.serverAliases"
        . $former.path $export.server $export.path .) -}}
    {{- end -}}
  {{- end -}}
  {{- $options := include "nfs-provisioner.mountOptions" (list "nfs.former.mountOptions" $values.mountOptions) | fromJsonArray -}}
  {{- $_ := set $former "rootMountOptions" (include "nfs-provisioner.rootMountOptions" (list . $options) | fromJsonArray) -}}
  {{- $_ := set $former "accessMode" $export.accessMode -}}
  {{- /* `move --status` knows this PV by "-former-" in its name. */ -}}
  {{- $_ := set $former "rootName" (printf "%s-former-%s" (include "nfs-provisioner.fullname" .) (list .Release.Namespace $former | toJson | sha256sum | trunc 8)) -}}
  {{- $_ := set $former "aliases" $aliases -}}
  {{- if include "nfs-provisioner.boolean" (list "nfs.former.mounted" $values.mounted) | ne "false" -}}
    {{- $_ := set $former "mountPath" (printf "%s-former" (include "nfs-provisioner.mountPath" .)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $former -}}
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
