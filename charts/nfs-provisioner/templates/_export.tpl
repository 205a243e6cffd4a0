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
  {{- if and $path (ne $path (hasPrefix "nfs" $key | ternary "/nfs-storage" "")) (ne (clean $path) (clean $named)) -}}
    {{- fail (printf "%s.server names the path %q, but %s.path is %q: give it once" $key $named $key $path) -}}
  {{- end -}}
  {{- $path = $named -}}
  {{- $server = regexReplaceAll $address $server "${1}${3}" -}}
{{- end -}}

{{- $server = $server | trim | trimSuffix "/" | lower | default $fallback.server | required (printf "%s.server is required: the NFS server's host name or address" $key) -}}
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

{{/*
Every export, as a JSON list that starts with `default`. Each has name, key (of its values), server, path, serverAliases,
mountOptions, lost and draining. One that is mounted also has mountPath, volume, accessMode, rootMountOptions and rootName.
*/}}
{{- define "nfs-provisioner.exports" -}}
{{- $nfs := .Values.nfs | default dict -}}
{{- $mountPath := include "nfs-provisioner.mountPath" . -}}
{{- $exports := list (include "nfs-provisioner.readExport" (list . $nfs (dict "name" "default" "key" "nfs" "root" "root"
  "volume" (include "nfs-provisioner.text" $nfs.volumeName | default "export") "mountPath" $mountPath)) | fromJson) -}}

{{- $former := $nfs.former | default dict -}}
{{- if or (include "nfs-provisioner.text" $former.server) (include "nfs-provisioner.text" $former.path) -}}
  {{- $exports = append $exports (include "nfs-provisioner.readExport" (list . (merge (dict "draining" true) $former)
    (dict "name" "former" "key" "nfs.former" "root" "former" "volume" "former-export" "mountPath" (print $mountPath "-former")
      "fallback" (first $exports))) | fromJson) -}}
{{- end -}}

{{- $extras := .Values.extraExports | default list -}}
{{- if gt (len $extras) 14 }}{{ fail (printf "extraExports has %d exports: keep at most 14, and give the others a release of their own" (len $extras)) }}{{ end -}}
{{- range $index, $values := $extras -}}
  {{- $key := printf "extraExports[%d]" $index -}}
  {{- $name := include "nfs-provisioner.text" $values.name -}}
  {{- if not (regexMatch "^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$" $name) -}}
    {{- fail (printf "%s.name is %q: write at most 40 lower-case letters, digits and inner dashes, such as fast-1" $key $name) -}}
  {{- else if has $name (list "default" "former") -}}
    {{- fail (printf "%s.name is %q, which stands for %s: choose another name" $key $name (eq $name "default" | ternary "nfs.server and nfs.path" "nfs.former")) -}}
  {{- end -}}
  {{- $exports = append $exports (include "nfs-provisioner.readExport" (list $ $values (dict "name" $name "key" $key
    "root" (print "export-" $name) "volume" (print "export-" $name) "mountPath" (print $mountPath "-" $name))) | fromJson) -}}
{{- end -}}
{{- toJson $exports -}}
{{- end -}}

{{/* The export `default`, as JSON. */}}
{{- define "nfs-provisioner.export" -}}
{{- include "nfs-provisioner.exports" . | fromJsonArray | first | toJson -}}
{{- end -}}

{{/* (list ROOT VALUES NAMES): one export. `move --status` knows the PV of its root by NAMES.root, and `doctor` its volume by NAMES.volume. */}}
{{- define "nfs-provisioner.readExport" -}}
{{- $root := index . 0 -}}
{{- $values := index . 1 -}}
{{- $names := index . 2 -}}
{{- $key := $names.key -}}
{{- $address := include "nfs-provisioner.address" (list $key $values ($names.fallback | default dict)) | fromJson -}}
{{- $export := dict "name" $names.name "key" $key "server" $address.server "path" $address.path
  "serverAliases" (include "nfs-provisioner.servers" (list (print $key ".serverAliases") $values.serverAliases) | splitList "," | compact)
  "mountOptions" (include "nfs-provisioner.mountOptions" (list (print $key ".mountOptions") $values.mountOptions) | fromJsonArray)
  "lost" (include "nfs-provisioner.on" (list (print $key ".lost") $values.lost) | eq "true")
  "draining" (include "nfs-provisioner.on" (list (print $key ".draining") $values.draining) | eq "true") -}}
{{- if and (include "nfs-provisioner.boolean" (list (print $key ".mounted") $values.mounted) | ne "false") (not $export.lost) -}}
  {{- $options := include "nfs-provisioner.rootMountOptions" (list $root $export.mountOptions) | fromJsonArray -}}
  {{- $mode := include "nfs-provisioner.rootAccessMode" $root -}}
  {{- /* A bound pair cannot change, and a mount keeps its options. So any change, even of a key here, makes a new pair and new pods. */ -}}
  {{- $pair := dict "server" $address.server "path" $address.path "accessMode" $mode (eq $key "nfs" | ternary "mountOptions" "rootMountOptions") $options -}}
  {{- $hash := list $root.Release.Namespace $pair | toJson | sha256sum | trunc 8 -}}
  {{- $_ := merge $export (pick $names "volume" "mountPath") (dict "accessMode" $mode "rootMountOptions" $options
    "rootName" (printf "%s-%s-%s" (include "nfs-provisioner.fullname" $root) $names.root $hash)) -}}
{{- end -}}
{{- toJson $export -}}
{{- end -}}

{{/* The value of EXTRA_EXPORTS, or nothing. */}}
{{- define "nfs-provisioner.extraExports" -}}
{{- $extras := list -}}
{{- range include "nfs-provisioner.exports" . | fromJsonArray -}}
  {{- if not (has .name (list "default" "former")) -}}
    {{- $extras = append $extras (pick . "name" "server" "path" "serverAliases" "mountPath" "lost" "draining") -}}
  {{- end -}}
{{- end -}}
{{- with $extras }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* The variables of the release's Deployment before this upgrade, as a JSON map. */}}
{{- define "nfs-provisioner.liveVariables" -}}
{{- $variables := dict -}}
{{- range lookup "apps/v1" "Deployment" .Release.Namespace (include "nfs-provisioner.fullname" .) | dig "spec" "template" "spec" "containers" list -}}
  {{- range .env }}{{ $_ := set $variables .name (.value | default "" | replace "$$" "$") }}{{ end -}}
{{- end -}}
{{- toJson $variables -}}
{{- end -}}

{{/* The exports that a map of variables names, as a JSON list. Each has server, path and serverAliases. */}}
{{- define "nfs-provisioner.exportsOfVariables" -}}
{{- $exports := list -}}
{{- range $prefix := list "NFS_" "FORMER_NFS_" -}}
  {{- with get $ (print $prefix "PATH") -}}
    {{- $exports = append $exports (dict "server" (get $ (print $prefix "SERVER")) "path" .
      "serverAliases" (get $ (print $prefix "SERVER_ALIASES") | splitList "," | compact)) -}}
  {{- end -}}
{{- end -}}
{{- range .EXTRA_EXPORTS | default "[]" | fromJsonArray -}}
  {{- if kindIs "map" . }}{{ $exports = append $exports . }}{{ end -}}
{{- end -}}
{{- toJson $exports -}}
{{- end -}}

{{/* A server's name in the form in which two spellings of it are equal. */}}
{{- define "nfs-provisioner.comparableServer" -}}
{{- trim . | lower | trimSuffix "/" | trimAll "[]" | trimSuffix "." -}}
{{- end -}}

{{/* (list EXPORTS SERVER PATH): something if that directory is one of the exports, or lies in one. */}}
{{- define "nfs-provisioner.isOnExports" -}}
{{- $server := include "nfs-provisioner.comparableServer" (index . 1) -}}
{{- $path := printf "%s/" (clean (index . 2)) -}}
{{- range first . -}}
  {{- if hasPrefix (printf "%s/" (trimSuffix "/" .path)) $path -}}
    {{- range append (.serverAliases | default list) .server -}}
      {{- if eq (include "nfs-provisioner.comparableServer" .) $server }}true{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Each directory must belong to one export. One that gets no new volumes may lie inside or around another. */}}
{{- define "nfs-provisioner.checkExports" -}}
{{- $earlier := list -}}
{{- range $this := include "nfs-provisioner.exports" . | fromJsonArray -}}
  {{- range $that := $earlier -}}
    {{- if eq $this.name $that.name }}{{ fail (printf "extraExports repeats the name %q: give each export its own" $this.name) }}{{ end -}}
    {{- range append $this.serverAliases $this.server -}}
      {{- if include "nfs-provisioner.isOnExports" (list (list $that) . $that.path) -}}
        {{- $isNested := or (include "nfs-provisioner.isOnExports" (list (list $that) . $this.path))
          (include "nfs-provisioner.isOnExports" (list (list $this) . $that.path)) -}}
        {{- if eq $this.path $that.path -}}
          {{- fail (printf "%s is %s:%s, which is the export %s too%s. Give it another server or path%s" $this.key . $this.path $that.name
            (ternary ", so its volumes would look moved" "" $this.draining)
            (eq $this.server $that.server | ternary "" ", or correct serverAliases if these are two servers")) -}}
        {{- else if and $isNested (not (or $this.draining $this.lost $that.draining $that.lost)) -}}
          {{- fail (printf "%s is %s:%s, and the export %s is %s:%s: one lies inside the other. Give it another path, or set %s.draining=true to leave it"
            $this.key . $this.path $that.name $that.server $that.path $this.key) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $earlier = append $earlier $this -}}
{{- end -}}
{{- end -}}

{{/* Why an export gets no new volume, or nothing if it does. */}}
{{- define "nfs-provisioner.whyClosed" -}}
{{- if .lost }}lost{{ else if .draining }}draining{{ else if not .mountPath }}not mounted{{ end -}}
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
promptly, so it gets none that prolong caching. If a class may have one, it also gets nosharecache, since a node's mounts
of one export may otherwise share a cache, and the options of the first.
*/}}
{{- define "nfs-provisioner.rootMountOptions" -}}
{{- $values := (first .).Values -}}
{{- $all := last . -}}
{{- range concat (list ($values.storageClass | default dict)) ($values.extraStorageClasses | default list) ($values.extraExports | default list) -}}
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
