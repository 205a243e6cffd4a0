{{- $several := gt (include "nfs-provisioner.replicas" . | atoi) 1 -}}
{{- $enabled := include "nfs-provisioner.boolean" (list "podDisruptionBudget.enabled" (.Values.podDisruptionBudget).enabled) -}}
{{- if $enabled | default (toString $several) | eq "true" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "nfs-provisioner.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ include "nfs-provisioner.text" ((.Values.podDisruptionBudget).maxUnavailable | default 1) }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  # While the export is down no replica is ready, and that must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "nfs-provisioner.selectorLabels" . | nindent 6 }}
{{- end }}
