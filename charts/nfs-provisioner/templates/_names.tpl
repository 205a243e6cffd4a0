{{/*
Names and labels. The name, the full name and the selector must stay those of the chart
nfs-subdir-external-provisioner, or its releases cannot be upgraded in place.
*/}}

{{- define "nfs-provisioner.name" -}}
{{- include "nfs-provisioner.text" .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "nfs-provisioner.fullname" -}}
{{- $name := include "nfs-provisioner.text" .Values.nameOverride | default .Chart.Name -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- include "nfs-provisioner.text" .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "nfs-provisioner.provisionerName" -}}
{{- include "nfs-provisioner.text" (.Values.storageClass).provisionerName
  | default (printf "cluster.local/%s" (include "nfs-provisioner.fullname" .)) -}}
{{- end -}}

{{/* The Lease of a provisioner name, and the older provisioner's Endpoints lock, as the controller derives them. */}}
{{- define "nfs-provisioner.lockName" -}}
{{- $name := regexReplaceAll "[^a-z0-9.-]" (lower .) "-" -}}
{{- $name = regexReplaceAll `[-.]*\.[-.]*` $name "." -}}
{{- regexReplaceAll "[-.]+$" (trunc 253 $name) "" -}}
{{- end -}}

{{/* The value of the label nfs-provisioner/provisioner on this install's PVs. */}}
{{- define "nfs-provisioner.volumeLabel" -}}
{{- $lock := include "nfs-provisioner.lockName" (include "nfs-provisioner.provisionerName" .) -}}
{{- regexReplaceAll "[-.]+$" (trunc 63 $lock) "" -}}
{{- end -}}

{{- define "nfs-provisioner.serviceAccountName" -}}
{{- $created := include "nfs-provisioner.on" (list "serviceAccount.create" (.Values.serviceAccount).create) -}}
{{- include "nfs-provisioner.text" (.Values.serviceAccount).name
  | default (empty $created | ternary "default" (include "nfs-provisioner.fullname" .)) -}}
{{- end -}}

{{- define "nfs-provisioner.serviceName" -}}
{{- include "nfs-provisioner.fullname" . | replace "." "-" | trunc 55 | trimSuffix "-" }}-metrics
{{- end -}}

{{- define "nfs-provisioner.selectorLabels" -}}
app: {{ include "nfs-provisioner.name" . | quote }}
release: {{ .Release.Name | quote }}
{{- end -}}

{{/*
(list ROOT MORE): the labels of every object, and MORE over the value `labels`. Neither can change the selector's labels,
or app.kubernetes.io/name, by which `doctor` finds installs.
*/}}
{{- define "nfs-provisioner.ownLabels" -}}
{{- $root := first . -}}
{{- $labels := dict -}}
{{- range list $root.Values.labels (last .) (include "nfs-provisioner.selectorLabels" $root | fromYaml)
  (dict "app.kubernetes.io/name" "nfs-provisioner" "app.kubernetes.io/instance" $root.Release.Name) -}}
  {{- range $key, $value := . | default dict -}}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $labels $key $value }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- include "nfs-provisioner.textMap" $labels -}}
{{- end -}}

{{- define "nfs-provisioner.podLabels" -}}
{{- include "nfs-provisioner.ownLabels" (list . .Values.podLabels) -}}
{{- end -}}

{{- define "nfs-provisioner.labels" -}}
{{- $chart := printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" -}}
{{- set (include "nfs-provisioner.ownLabels" (list . dict) | fromYaml) "helm.sh/chart" $chart | toYaml -}}
{{- end -}}

{{/* (list ROOT MORE): the common labels, and those by which Prometheus or Grafana picks an object. */}}
{{- define "nfs-provisioner.labelsWith" -}}
{{- $common := include "nfs-provisioner.labels" (first .) | fromYaml -}}
{{- include "nfs-provisioner.textMap" (mergeOverwrite $common (last . | default dict)) -}}
{{- end -}}
