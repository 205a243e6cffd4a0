{{- $service := (.Values.metrics).service | default dict -}}
{{- $monitor := (.Values.metrics).serviceMonitor | default dict -}}
{{- $monitored := include "nfs-provisioner.on" (list "metrics.serviceMonitor.enabled" $monitor.enabled) -}}
{{- if or (include "nfs-provisioner.on" (list "metrics.service.enabled" $service.enabled)) $monitored -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nfs-provisioner.serviceName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{- include "nfs-provisioner.textMap" . | nindent 4 }}
  {{- end }}
spec:
  # A pod whose export hangs is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector: {{- include "nfs-provisioner.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
{{- end }}
{{- if $monitored }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "nfs-provisioner.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nfs-provisioner.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ include "nfs-provisioner.text" $monitor.interval | lower | default "30s" | quote }}
      # A volume's `namespace` label is its claim's, not this pod's.
      honorLabels: true
{{- end }}
