{{- $values := (.Values.metrics).dashboard | default dict -}}
{{- if include "nfs-provisioner.on" (list "metrics.dashboard.enabled" $values.enabled) -}}
{{- $fullname := include "nfs-provisioner.fullname" . -}}
{{- /* Grafana stops provisioning dashboards that share a uid or a title, as those of two releases would. */ -}}
{{- $own := dict "uid" (printf "nfs-provisioner-%s" (sha256sum $fullname | trunc 8)) "title" (printf "NFS provisioner (%s)" $fullname) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullname }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labelsWith" (list . $values.labels) | nindent 4 }}
  {{- with $values.annotations }}
  annotations: {{- include "nfs-provisioner.textMap" . | nindent 4 }}
  {{- end }}
data:
  {{ $fullname }}.json: {{ .Files.Get "dashboards/nfs-provisioner.json" | fromJson | merge $own | toJson | quote }}
{{- end }}
