{{/* The backup worker: a second container of the provisioner's pod, which alone has the repository and its Secret. */}}

{{/* The site's name, or nothing while backups are off. No message here repeats the URL, which may have a password. */}}
{{- define "nfs-provisioner.backupName" -}}
{{- $backup := .Values.backup | default dict -}}
{{- $repository := include "nfs-provisioner.text" $backup.repository -}}
{{- $name := include "nfs-provisioner.word" $backup.name -}}
{{- $secret := include "nfs-provisioner.word" $backup.secret -}}
{{- $isName := `^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$` -}}
{{- if not $repository -}}
  {{- if or $name $secret }}{{ fail "backup.repository is empty, but backup.name or backup.secret is set: set all three, or none" }}{{ end -}}
{{- else if regexMatch `(?i)^(sftp|rclone):` $repository -}}
  {{- fail "backup.repository needs ssh or rclone, which cannot work in the worker's container: run `rclone serve restic` or restic's rest-server in front of it, and write a rest: URL" -}}
{{- else if not (regexMatch `(?i)^(s3|rest|b2|azure|gs|swift):.` $repository) -}}
  {{- fail "backup.repository does not start with the kind of its back end: write s3:https://HOST/BUCKET, rest:https://HOST/PATH, or a URL with b2:, azure:, gs: or swift:" -}}
{{- else if not (regexMatch $isName $secret) -}}
  {{- fail "backup.secret is not the name of a Secret: give one in the release's namespace that has RESTIC_PASSWORD and the keys of the back end" -}}
{{- else if or (gt (len $name) 63) (not (regexMatch $isName $name)) -}}
  {{- fail (printf "backup.name is %q: write a name for this site, such as home, of at most 63 letters, digits, dashes and dots" $name) -}}
{{- else -}}
  {{- $name -}}
{{- end -}}
{{- end -}}

{{/* (list ROOT MOUNTED) */}}
{{- define "nfs-provisioner.backupContainer" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- /* restic runs as a volume's owner, whom only KILL lets the worker stop. FOWNER lets it link and finish another user's file. */ -}}
{{- $capabilities := include "nfs-provisioner.ownerCapabilities" $root | fromJsonArray -}}
{{- if $capabilities }}{{ $capabilities = concat $capabilities (list "KILL" "FOWNER") }}{{ end -}}
{{- $settings := include "nfs-provisioner.containerSettings" (list $root $capabilities) | fromYaml -}}
- name: backup
  image: {{ include "nfs-provisioner.imageOfTarget" (list $root "backup" "backup.image" $values.backup.image "backup worker") | quote }}
  imagePullPolicy: {{ include "nfs-provisioner.pullPolicy" (list "image.pullPolicy" ($values.image).pullPolicy) }}
  args: [backup-worker]
  env:
    - name: BACKUP_SOCKET
      value: /backup-socket/socket
    - name: BACKUP_REPOSITORY
      value: {{ regexReplaceAll `\$([$(])` (include "nfs-provisioner.text" $values.backup.repository) "$$$$${1}" | quote }}
    - name: LOG_FORMAT
      value: {{ include "nfs-provisioner.choice" (list "log.format" ($values.log).format "text" "json") }}
  resources:
    {{- $values.backup.resources | default (dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "2Gi")) | toYaml | nindent 4 }}
  securityContext: {{- toYaml $settings.securityContext | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    {{- range last . }}
    - name: {{ .volume }}
      mountPath: {{ quote .mountPath }}
    {{- end }}
    - name: backup-socket
      mountPath: /backup-socket
    - name: backup-secret
      mountPath: /backup-secret
      readOnly: true
    - name: backup-cache
      mountPath: /tmp
    {{- /* Kubernetes gives no token to a container that has something else here. */}}
    - name: backup-no-token
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
{{- end -}}

{{- define "nfs-provisioner.backupVolumes" -}}
- name: backup-socket
  emptyDir: {}
- name: backup-secret
  secret:
    secretName: {{ include "nfs-provisioner.word" .Values.backup.secret | quote }}
    {{- /* In a cluster that is being rebuilt it may come later, and other claims must not wait for it. */}}
    optional: true
- name: backup-cache
  emptyDir: {}
- name: backup-no-token
  emptyDir: {}
{{- end -}}
