{{- /* Helm renders subfolders first, then files in reverse order of name. So this runs before any other template. */ -}}
{{- include "nfs-provisioner.checkKeys" . -}}
{{- include "nfs-provisioner.refusals" . -}}
{{- include "nfs-provisioner.checkExports" . -}}
