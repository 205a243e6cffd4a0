{{- /* Helm renders files in reverse order of name, so this one comes before any that a trap would break. */ -}}
{{- include "nfs-provisioner.refusals" . -}}
