{{- define "nfs-provisioner.replicas" -}}
{{- include "nfs-provisioner.number" (list "replicaCount" .Values.replicaCount) | default "1" -}}
{{- end -}}

{{- define "nfs-provisioner.strategy" -}}
{{- include "nfs-provisioner.choice" (list "strategyType" .Values.strategyType "Recreate" "RollingUpdate") -}}
{{- end -}}

{{- define "nfs-provisioner.image" -}}
{{- $repository := include "nfs-provisioner.text" (.Values.image).repository | trimSuffix "/" -}}
{{- $digest := include "nfs-provisioner.word" (.Values.image).digest | trimPrefix "@" -}}
{{- if regexMatch "^[0-9a-f]{64}$" $digest }}{{ $digest = printf "sha256:%s" $digest }}{{ end -}}
{{- if and $digest (not (regexMatch "^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$" $digest)) -}}
{{- fail (printf "image.digest is %q: write sha256: and 64 hexadecimal digits, as `docker push` prints it" $digest) -}}
{{- end -}}
{{- $repository -}}
{{- if not (regexMatch "[:@][^/]*$" $repository) -}}
{{- with include "nfs-provisioner.text" (.Values.image).tag | default (empty $digest | ternary .Chart.AppVersion "") }}:{{ . }}{{ end -}}
{{- end -}}
{{- with $digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* (list ROOT TARGET KEY VALUE PART): the image of another of the Dockerfile's targets. */}}
{{- define "nfs-provisioner.imageOfTarget" -}}
{{- $image := include "nfs-provisioner.image" (first .) -}}
{{- with include "nfs-provisioner.text" (index . 3) -}}
  {{- . -}}
{{- else -}}
  {{- if contains "@" $image -}}
    {{- fail (printf "%s is empty, and the provisioner's image is pinned by a digest: give the %s's image with its own digest" (index . 2) (last .)) -}}
  {{- end -}}
  {{- regexReplaceAll `(:[^/:]*)$` $image (printf "-%s${1}" (index . 1)) -}}
{{- end -}}
{{- end -}}

{{/* (list KEY VALUE) */}}
{{- define "nfs-provisioner.pullPolicy" -}}
{{- include "nfs-provisioner.choice" (concat . (list "IfNotPresent" "Always" "Never")) -}}
{{- end -}}

{{- define "nfs-provisioner.mountPath" -}}
{{- include "nfs-provisioner.text" .Values.mountPath | default "/persistentvolumes" | clean -}}
{{- end -}}

{{- define "nfs-provisioner.port" -}}
{{- $address := include "nfs-provisioner.text" .Values.httpAddress | default ":8080" -}}
{{- $port := regexFind "(^|:)[1-9][0-9]*$" $address | trimPrefix ":" | atoi -}}
{{- if or (lt $port 1) (gt $port 65535) -}}
{{- fail (printf "httpAddress is %q: write an address and a port, such as 0.0.0.0:9090, or a port alone" $address) -}}
{{- end -}}
{{- $port -}}
{{- end -}}

{{/* The controller's variables. They are literal, because `doctor` reads them from the Deployment. */}}
{{- define "nfs-provisioner.env" -}}
{{- $export := include "nfs-provisioner.export" . | fromJson -}}
{{- $former := dict -}}
{{- range include "nfs-provisioner.exports" . | fromJsonArray }}{{ if eq .name "former" }}{{ $former = . }}{{ end }}{{ end -}}
{{- range $name, $value := dict
  "PROVISIONER_NAME" (include "nfs-provisioner.provisioners" (list "storageClass.provisionerName" (include "nfs-provisioner.provisionerName" .)))
  "PROVISIONER_ALIASES" (include "nfs-provisioner.provisioners" (list "provisionerAliases" .Values.provisionerAliases))
  "CSI_DRIVER_NAME" (include "nfs-provisioner.driverName" .)
  "NFS_SERVER" $export.server
  "NFS_PATH" $export.path
  "NFS_SERVER_ALIASES" (join "," $export.serverAliases)
  "NFS_DEFAULT_MODE" (include "nfs-provisioner.mode" (list "nfs.defaultMode" .Values.nfs.defaultMode))
  "NFS_DEFAULT_UID" (include "nfs-provisioner.number" (list "nfs.defaultUid" .Values.nfs.defaultUid))
  "NFS_DEFAULT_GID" (include "nfs-provisioner.number" (list "nfs.defaultGid" .Values.nfs.defaultGid))
  "MOUNT_PATH" (include "nfs-provisioner.mountPath" .)
  "FORMER_NFS_SERVER" $former.server
  "FORMER_NFS_PATH" $former.path
  "FORMER_NFS_SERVER_ALIASES" (join "," $former.serverAliases)
  "FORMER_MOUNT_PATH" $former.mountPath
  "FORMER_LOST" (empty $former.lost | ternary "" "true")
  "EXTRA_EXPORTS" (include "nfs-provisioner.extraExports" .)
  "FORMER_CLUSTERS" (include "nfs-provisioner.clusters" (list "formerClusters" .Values.formerClusters))
  "LOCAL_EXPORT" (include "nfs-provisioner.on" (list "localExport" .Values.localExport))
  "ACT_AS_OWNER" (include "nfs-provisioner.boolean" (list "actAsOwner" .Values.actAsOwner))
  "ENABLE_LEADER_ELECTION" (include "nfs-provisioner.boolean" (list "leaderElection.enabled" (.Values.leaderElection).enabled))
  "LEASE_DURATION" (include "nfs-provisioner.duration" (list "leaderElection.leaseDuration" (.Values.leaderElection).leaseDuration
    false "a time from 1s to 365d, with its unit, such as 15s"))
  "USAGE_INTERVAL" (include "nfs-provisioner.duration" (list "usageInterval" .Values.usageInterval
    true "a time of at most 365d, with its unit, such as 6h, or 0 for no scans"))
  "BACKUP_NAME" (include "nfs-provisioner.backupName" .)
  "BACKUP_SOCKET" (include "nfs-provisioner.backupName" . | empty | ternary "" "/backup-socket/socket")
  "HTTP_ADDR" (include "nfs-provisioner.text" .Values.httpAddress)
  "LOG_FORMAT" (include "nfs-provisioner.choice" (list "log.format" (.Values.log).format "text" "json"))
  "LOG_LEVEL" (include "nfs-provisioner.choice" (list "log.level" (.Values.log).level "info" "error" "warn" "debug" "trace")) -}}
{{- if $value -}}
- name: {{ $name }}
  {{- /* Kubernetes would expand $(NAME) and $$. */}}
  value: {{ regexReplaceAll `\$([$(])` $value "$$$$${1}" | quote }}
{{ end -}}
{{- end -}}
- name: POD_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.name
- name: POD_NAMESPACE
  valueFrom:
    fieldRef:
      fieldPath: metadata.namespace
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* What the test pod shares with the provisioner's, so that it is admitted and scheduled wherever that one is. */}}
{{- define "nfs-provisioner.podSettings" -}}
securityContext: {{- .Values.podSecurityContext | default dict | toYaml | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ include "nfs-provisioner.text" (kindIs "map" . | ternary . (dict "name" .)).name | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- include "nfs-provisioner.textMap" . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* (list ROOT CAPABILITIES): a container's resources and securityContext, with those capabilities added. */}}
{{- define "nfs-provisioner.containerSettings" -}}
{{- $values := (first .).Values -}}
{{- $context := $values.securityContext | default dict | deepCopy -}}
{{- with last . -}}
  {{- $capabilities := $context.capabilities | default dict -}}
  {{- $_ := set $capabilities "add" (concat ($capabilities.add | default list) . | uniq) -}}
  {{- $_ := set $context "capabilities" $capabilities -}}
{{- end -}}
{{- /* Kubernetes refuses `privileged` beside our default for allowPrivilegeEscalation. */ -}}
{{- if $context.privileged }}{{ $context = omit $context "allowPrivilegeEscalation" }}{{ end -}}
resources: {{- $values.resources | default $values.defaultResources | default dict | toYaml | nindent 2 }}
securityContext: {{- toYaml $context | nindent 2 }}
{{- end -}}

{{/*
(list NAME NAMESPACE LABELS): an account with no rights, for a pod with privileges. Whatever admits that pod, such as an
SCC, can then be granted to it alone, and it gets nothing that was granted to the namespace's default account.
*/}}
{{- define "nfs-provisioner.emptyAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ index . 0 | quote }}
  namespace: {{ index . 1 | quote }}
  labels: {{- index . 2 | toYaml | nindent 4 }}
automountServiceAccountToken: false
{{- end -}}
