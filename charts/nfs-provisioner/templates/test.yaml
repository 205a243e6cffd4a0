{{- $name := printf "%s-test" (include "nfs-provisioner.fullname" .) -}}
{{- /* One volume for each way in which a class is mounted, so that whatever the node refuses fails the test. */ -}}
{{- $ways := list -}}
{{- range include "nfs-provisioner.classes" . | fromJsonArray -}}
  {{- $export := include "nfs-provisioner.exportOf" (list $ .) | fromJson -}}
  {{- if not (include "nfs-provisioner.whyClosed" $export) -}}
    {{- $ways = append $ways (dict "export" $export.name "options" (.mountOptions | default list) "provisioner" .provisioner "type" (get .parameters "volumeType")) -}}
  {{- end -}}
{{- end -}}
{{- if not $ways -}}
  {{- $ways = list (dict "export" "default" "options" (include "nfs-provisioner.export" . | fromJson).mountOptions "provisioner" (include "nfs-provisioner.provisionerName" .)) -}}
{{- end -}}
{{- $suffixes := list -}}
{{- range $index, $way := uniq $ways -}}
{{- $suffix := eq $index 0 | ternary "" (printf "-%d" $index) -}}
{{- $suffixes = append $suffixes $suffix }}
# A class of its own, so that the test's directory is erased whatever the other classes keep.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name }}{{ $suffix }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
provisioner: {{ quote $way.provisioner }}
parameters:
  onDelete: delete
  mountPermissions: "0777"
  {{- if ne $way.export "default" }}
  export: {{ quote $way.export }}
  {{- end }}
  {{- with $way.type }}
  volumeType: {{ . }}
  {{- end }}
{{- with $way.options }}
mountOptions: {{- toYaml . | nindent 2 }}
{{- end }}
---
{{- end }}
# Without the selector's labels, or the Service and the disruption budget would count it.
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "nfs-provisioner.podSettings" . | nindent 2 }}
  containers:
    - name: write
      image: {{ include "nfs-provisioner.text" (.Values.tests).image | default "docker.io/library/busybox:1.37" | quote }}
      imagePullPolicy: {{ include "nfs-provisioner.pullPolicy" (list "tests.pullPolicy" (.Values.tests).pullPolicy) }}
      command:
        - sh
        - -ec
        - |
          {{- range $suffixes }}
          echo written >/data{{ . }}/probe; sync /data{{ . }}/probe; [ "$(cat /data{{ . }}/probe)" = written ]
          {{- end }}
      {{- include "nfs-provisioner.containerSettings" (list . list) | nindent 6 }}
      volumeMounts:
        {{- range $suffixes }}
        - name: data{{ . }}
          mountPath: /data{{ . }}
        {{- end }}
  # The pod owns these claims, so they go with it.
  volumes:
    {{- range $suffixes }}
    - name: data{{ . }}
      ephemeral:
        volumeClaimTemplate:
          spec:
            storageClassName: {{ $name }}{{ . }}
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 1Mi
    {{- end }}
