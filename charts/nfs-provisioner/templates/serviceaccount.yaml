{{- if include "nfs-provisioner.on" (list "serviceAccount.create" (.Values.serviceAccount).create) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nfs-provisioner.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- include "nfs-provisioner.textMap" . | nindent 4 }}
  {{- end }}
{{- end }}
