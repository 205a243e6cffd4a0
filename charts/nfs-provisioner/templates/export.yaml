{{- if not (include "nfs-provisioner.on" (list "buildMode" .Values.buildMode)) }}
{{- range $export := include "nfs-provisioner.exports" . | fromJsonArray }}
{{- if $export.mountPath }}
{{- include "nfs-provisioner.refuseLeftoverRoot" $export.rootName }}
---
# The export's root, for the provisioner's own pod. Unlike an inline volume, a PV takes mount options and passes
# Pod Security "restricted".
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ quote $export.rootName }}
  labels: {{- include "nfs-provisioner.labels" $ | nindent 4 }}
spec:
  capacity:
    storage: 1Mi
  accessModes: [{{ $export.accessMode }}]
  # Anything else would put every volume's data at risk.
  persistentVolumeReclaimPolicy: Retain
  claimRef:
    namespace: {{ $.Release.Namespace | quote }}
    name: {{ quote $export.rootName }}
  {{- with $export.rootMountOptions }}
  mountOptions: {{- toYaml . | nindent 4 }}
  {{- end }}
  nfs:
    server: {{ quote $export.server }}
    path: {{ quote $export.path }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote $export.rootName }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" $ | nindent 4 }}
spec:
  accessModes: [{{ $export.accessMode }}]
  storageClassName: ""
  volumeName: {{ quote $export.rootName }}
  resources:
    requests:
      storage: 1Mi
{{- end }}
{{- end }}
{{- end }}
