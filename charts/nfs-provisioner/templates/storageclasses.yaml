{{- range include "nfs-provisioner.classes" . | fromJsonArray }}
{{- if not .metadata.annotations }}{{ $_ := unset .metadata "annotations" }}{{ end }}
---
{{ toYaml . }}
{{- end }}
