{{- $replicas := include "nfs-provisioner.replicas" . | atoi -}}
{{- $mounted := list -}}
{{- range include "nfs-provisioner.exports" . | fromJsonArray -}}
  {{- /* nfs.volumeName can be a word that YAML reads as a number. */ -}}
  {{- if eq .name "default" }}{{ $_ := set . "volume" (quote .volume) }}{{ end -}}
  {{- if .mountPath }}{{ $mounted = append $mounted . }}{{ end -}}
{{- end -}}
{{- $hasBackups := include "nfs-provisioner.backupName" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "nfs-provisioner.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: {{ include "nfs-provisioner.strategy" . }}
    {{- if eq (include "nfs-provisioner.strategy" .) "RollingUpdate" }}
    {{- /* Spelt out so that Helm owns them and can drop them for Recreate. An old pod never waits for a new one. */}}
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 1
    {{- end }}
  selector:
    matchLabels: {{- include "nfs-provisioner.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nfs-provisioner.podLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- include "nfs-provisioner.textMap" . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nfs-provisioner.serviceAccountName" . | quote }}
      {{- /* A Service named "nfs" or "http" would add variables that look like settings. */}}
      enableServiceLinks: false
      {{- include "nfs-provisioner.podSettings" . | nindent 6 }}
      {{- with include "nfs-provisioner.text" .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml .Values.topologySpreadConstraints | nindent 8 }}
      {{- else if gt $replicas 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "nfs-provisioner.selectorLabels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: nfs-provisioner
          image: {{ include "nfs-provisioner.image" . | quote }}
          imagePullPolicy: {{ include "nfs-provisioner.pullPolicy" (list "image.pullPolicy" (.Values.image).pullPolicy) }}
          env: {{- include "nfs-provisioner.env" . | nindent 12 }}
          ports:
            - name: http
              containerPort: {{ include "nfs-provisioner.port" . }}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            {{- merge (dict "httpGet" (dict "path" $path "port" "http")) (get $.Values $probe | default dict) | toYaml | nindent 12 }}
          {{- end }}
          {{- include "nfs-provisioner.containerSettings" (list . (include "nfs-provisioner.ownerCapabilities" . | fromJsonArray)) | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- range $mounted }}
            - name: {{ .volume }}
              mountPath: {{ quote .mountPath }}
            {{- end }}
            {{- if $hasBackups }}
            - name: backup-socket
              mountPath: /backup-socket
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if $hasBackups }}
        {{- include "nfs-provisioner.backupContainer" (list . $mounted) | nindent 8 }}
        {{- end }}
      volumes:
        {{- range $mounted }}
        - name: {{ .volume }}
          {{- if include "nfs-provisioner.on" (list "buildMode" $.Values.buildMode) }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ quote .rootName }}
          {{- end }}
        {{- end }}
        {{- if $hasBackups }}
        {{- include "nfs-provisioner.backupVolumes" . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
