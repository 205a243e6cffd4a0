{{- $name := printf "%s-test" (include "nfs-provisioner.fullname" .) -}}
# A class of its own, so that the test's directory is erased whatever the other classes keep.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
provisioner: {{ include "nfs-provisioner.provisionerName" . | quote }}
parameters:
  onDelete: delete
  mountPermissions: "0777"
{{- with (include "nfs-provisioner.export" . | fromJson).mountOptions }}
mountOptions: {{- toYaml . | nindent 2 }}
{{- end }}
---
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
      command: [sh, -ec, 'echo written >/data/probe; sync /data/probe; [ "$(cat /data/probe)" = written ]']
      {{- include "nfs-provisioner.containerSettings" . | nindent 6 }}
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    # The pod owns this claim, so both go together.
    - name: data
      ephemeral:
        volumeClaimTemplate:
          spec:
            storageClassName: {{ $name }}
            accessModes: [ReadWriteMany]
            resources:
              requests:
                storage: 1Mi
