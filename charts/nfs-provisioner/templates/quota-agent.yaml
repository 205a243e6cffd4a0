{{- $values := .Values.quotaAgent | default dict -}}
{{- if include "nfs-provisioner.on" (list "quotaAgent.enabled" $values.enabled) -}}
{{- $node := include "nfs-provisioner.word" $values.nodeName | required "quotaAgent.nodeName is empty: name the node that is the NFS server" -}}
{{- $path := include "nfs-provisioner.text" $values.path | default (include "nfs-provisioner.export" . | fromJson).path | clean -}}
{{- if or (not (isAbs $path)) (eq $path "/") -}}
{{- fail (printf "quotaAgent.path is %q: write the exported directory as that node has it, such as /srv/nfs" $path) -}}
{{- end -}}
{{- $ids := include "nfs-provisioner.word" $values.ids | nospace -}}
{{- if and $ids (not (regexMatch "^[1-9][0-9]{0,9}-[1-9][0-9]{0,9}$" $ids)) -}}
{{- fail (printf "quotaAgent.ids is %q: write two numbers above 0, such as 100000-199999" $ids) -}}
{{- end -}}
{{- /* Nothing that looks for the provisioner's pods may find this one. */ -}}
{{- $selector := dict "app.kubernetes.io/name" "nfs-provisioner-quota-agent" "app.kubernetes.io/instance" .Release.Name -}}
{{- $labels := merge (deepCopy $selector) (omit (include "nfs-provisioner.labels" . | fromYaml) "app" "release") -}}
{{- $name := printf "%s-quota-agent" (include "nfs-provisioner.fullname" . | trunc 51 | trimSuffix "-") -}}
{{ include "nfs-provisioner.emptyAccount" (list $name .Release.Namespace $labels) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields:
                  - {key: metadata.name, operator: In, values: [{{ quote $node }}]}
      {{- /* It can run nowhere else. */}}
      tolerations:
        - operator: Exists
      {{- with (include "nfs-provisioner.podSettings" . | fromYaml).imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: quota-agent
          image: {{ include "nfs-provisioner.image" . | quote }}
          imagePullPolicy: {{ include "nfs-provisioner.pullPolicy" (list "image.pullPolicy" (.Values.image).pullPolicy) }}
          args:
            - quota-agent
            - --path=/export
            - --log-format={{ include "nfs-provisioner.choice" (list "log.format" (.Values.log).format "text" "json") }}
            {{- with $ids }}
            - --ids={{ . }}
            {{- end }}
          resources:
            {{- $values.resources | default (dict "requests" (dict "cpu" "10m" "memory" "16Mi") "limits" (dict "memory" "128Mi")) | toYaml | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # To set limits, to read every directory, to write its status, and to give any file a project and keep its setgid bit.
              add: [SYS_ADMIN, DAC_READ_SEARCH, DAC_OVERRIDE, FOWNER, FSETID]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: export
              mountPath: /export
      volumes:
        - name: export
          hostPath:
            path: {{ quote $path }}
            type: Directory
{{- end }}
