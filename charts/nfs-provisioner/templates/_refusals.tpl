{{/* Installs and upgrades that would lose data, or end half done. `lookup` finds nothing under `helm template`. */}}

{{/* (list ROOT OBJECT): something if Helm made OBJECT for this release. */}}
{{- define "nfs-provisioner.inRelease" -}}
{{- $release := (first .).Release -}}
{{- $annotations := dig "metadata" "annotations" dict (last .) -}}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $release.Name)
  (eq (get $annotations "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end -}}
{{- end -}}

{{/* Dropping the older chart's claim for the export's root releases its PV, and Recycle then scrubs the export. */}}
{{- define "nfs-provisioner.refuseRecycle" -}}
{{- $volume := "" -}}
{{- if include "nfs-provisioner.text" (.Values.nfs).reclaimPolicy | lower | eq "recycle" -}}
  {{- $name := .Values.nameOverride | default "nfs-subdir-external-provisioner" -}}
  {{- $older := dict "Release" .Release "Chart" .Chart "Values" (dict "nameOverride" $name "fullnameOverride" .Values.fullnameOverride) -}}
  {{- $volume = printf "pv-%s" (include "nfs-provisioner.fullname" $older) -}}
{{- end -}}
{{- range (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "").items -}}
  {{- if and (include "nfs-provisioner.inRelease" (list $ .)) (hasPrefix "pvc-" .metadata.name) .spec.volumeName -}}
    {{- if lookup "v1" "PersistentVolume" "" .spec.volumeName | dig "spec" "persistentVolumeReclaimPolicy" "" | eq "Recycle" -}}
      {{- $volume = .spec.volumeName -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- with $volume -}}
This upgrade drops the claim of the PV {{ . }}. While that PV's policy (nfs.reclaimPolicy) is Recycle,
Kubernetes would then ERASE THE WHOLE EXPORT. First run this, if the PV exists:

  kubectl patch pv {{ . }} -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'

Only then upgrade, with --set nfs.reclaimPolicy=Retain. Changing the value alone is not safe.
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.refuseReusedValues" -}}
{{- if not (or .Values.metrics .Values.tests .Values.log) -}}
This chart's defaults are missing, as after --reuse-values. Use --reset-then-reuse-values (Helm 3.14 or later).
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.refuseImage" -}}
{{- $repository := include "nfs-provisioner.text" (.Values.image).repository -}}
{{- $tag := include "nfs-provisioner.text" (.Values.image).tag -}}
{{- $fix := printf "--set image.repository=REGISTRY/nfs-provisioner,image.tag=%s" .Chart.AppVersion -}}
{{- if not $repository -}}
image.repository is required. No image is published: build the Dockerfile and push it, then add {{ $fix }}

  docker build --tag REGISTRY/nfs-provisioner:{{ .Chart.AppVersion }} .
  docker push REGISTRY/nfs-provisioner:{{ .Chart.AppVersion }}
{{- else if regexMatch "nfs-(subdir-external|client)-provisioner[^/]*$" $repository -}}
image.repository is {{ quote $repository }}, the older provisioner's image. Add {{ $fix }}
{{- else if regexMatch `^v4\.0\.[0-2](@|$)` $tag -}}
image.tag is {{ quote $tag }}, the older provisioner's version. Add --set image.tag={{ .Chart.AppVersion }}, or the tag that you pushed.
{{- else if and $tag (regexMatch "[:@][^/]*$" $repository) -}}
image.repository is {{ quote $repository }}, which has a tag already, and image.tag is {{ quote $tag }}: give it once.
{{- else if and (.Values.image).digest (contains "@" (print $repository $tag)) -}}
image.digest is set, and image.repository or image.tag has a digest already: give it once.
{{- end -}}
{{- end -}}

{{/* A Deployment's selector cannot change, and under another name the class's provisioner would change too. */}}
{{- define "nfs-provisioner.refuseRenaming" -}}
{{- $fullname := include "nfs-provisioner.fullname" . -}}
{{- $found := dict -}}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items -}}
  {{- $chart := dig "metadata" "labels" "helm.sh/chart" (dig "metadata" "labels" "chart" "" .) . -}}
  {{- if and (include "nfs-provisioner.inRelease" (list $ .))
    (regexMatch (printf "^(nfs-subdir-external-provisioner|%s)-[0-9]" $.Chart.Name) $chart) -}}
    {{- $_ := set $found .metadata.name .spec.selector.matchLabels.app -}}
  {{- end -}}
{{- end -}}
{{- if and $found (ne (get $found $fullname) (include "nfs-provisioner.name" .)) -}}
{{- $deployment := keys $found | sortAlpha | first -}}
{{- $name := get $found $deployment -}}
{{- $renamed := dict "Release" .Release "Chart" .Chart "Values" (dict "nameOverride" $name "fullnameOverride" .Values.fullnameOverride) -}}
This release's Deployment is {{ $deployment }}, with the selector app={{ $name }}, and both must stay. Run:

  helm upgrade {{ .Release.Name }} CHART --namespace {{ .Release.Namespace }} --reset-then-reuse-values --set nameOverride={{ $name }}
  {{- if ne (include "nfs-provisioner.fullname" $renamed) $deployment }},fullnameOverride={{ $deployment }}{{ end -}}
  {{- with include "nfs-provisioner.text" (.Values.image).repository }},image.repository={{ . }}{{ end -}}
  {{- with include "nfs-provisioner.text" (.Values.image).tag }} --set-string image.tag={{ . }}{{ end -}}
  {{- with include "nfs-provisioner.text" (.Values.image).digest }} --set-string image.digest={{ . }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Two installs of one name would share a Lease, and each claim would land on whichever export leads. */}}
{{- define "nfs-provisioner.refuseSharedName" -}}
{{- $variable := dict "name" "PROVISIONER_NAME" "value" (include "nfs-provisioner.provisionerName" .) -}}
{{- /* Whoever may make a ClusterRole may look into every namespace. */ -}}
{{- $scope := include "nfs-provisioner.boolean" (list "rbac.create" (.Values.rbac).create) | eq "true" | ternary "" .Release.Namespace -}}
{{- range (lookup "apps/v1" "Deployment" $scope "").items -}}
{{- if and (dig "metadata" "labels" "app.kubernetes.io/name" "" . | eq "nfs-provisioner")
  (or (ne .metadata.name (include "nfs-provisioner.fullname" $)) (ne .metadata.namespace $.Release.Namespace))
  (has $variable ((first .spec.template.spec.containers).env | default list)) -}}
The Deployment {{ .metadata.namespace }}/{{ .metadata.name }} already serves {{ quote $variable.value }}: give this release its own storageClass.provisionerName.
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.refuseTwoLeaders" -}}
{{- if include "nfs-provisioner.boolean" (list "leaderElection.enabled" (.Values.leaderElection).enabled) | eq "false" -}}
{{- if or (gt (include "nfs-provisioner.replicas" . | atoi) 1) (ne (include "nfs-provisioner.strategy" .) "Recreate") -}}
leaderElection.enabled is false, so two pods would work on the export at once. Set it to true, or use replicaCount=1 with strategyType=Recreate.
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nfs-provisioner.refusePodSecurityPolicy" -}}
{{- if and (include "nfs-provisioner.on" (list "podSecurityPolicy.enabled" (.Values.podSecurityPolicy).enabled))
  (.Capabilities.APIVersions.Has "policy/v1beta1/PodSecurityPolicy") -}}
podSecurityPolicy.enabled is true, but this chart has no PodSecurityPolicy. Let its ServiceAccount use one of yours, and set the value to false.
{{- end -}}
{{- end -}}

{{/* All that apply at once, so that one more try is enough. */}}
{{- define "nfs-provisioner.refusals" -}}
{{- $reasons := list -}}
{{- range list "Recycle" "ReusedValues" "Image" "Renaming" "SharedName" "TwoLeaders" "PodSecurityPolicy" "StrandingDriver" "OldKubelets" -}}
  {{- $reasons = append $reasons (include (printf "nfs-provisioner.refuse%s" .) $) -}}
{{- end -}}
{{- with compact $reasons }}{{ fail (printf "\n\n%s\n" (join "\n\n" .)) }}{{ end -}}
{{- end -}}

{{/* Helm would adopt a PV that an earlier install left, and the new claim would never bind to it. */}}
{{- define "nfs-provisioner.refuseLeftoverRoot" -}}
{{- $live := lookup "v1" "PersistentVolume" "" . -}}
{{- if dig "metadata" "deletionTimestamp" "" $live -}}
  {{- fail (printf "The PV %s of an earlier install is still being deleted. It goes when its pods have stopped. Wait, then try again:\n\n  kubectl wait --for=delete pv/%s --timeout=5m\n" . .) -}}
{{- else if dig "status" "phase" "" $live | eq "Released" -}}
  {{- fail (printf "The PV %s of an earlier install is Released. Delete it, which touches no data, then try again:\n\n  kubectl delete pv %s\n" . .) -}}
{{- end -}}
{{- end -}}
