{{- with include "nfs-provisioner.driverName" . -}}
{{- $values := $.Values.csi -}}
{{- $kubelet := include "nfs-provisioner.text" $values.kubeletDir | default "/var/lib/kubelet" | clean -}}
{{- if or (not (isAbs $kubelet)) (eq $kubelet "/") -}}
{{- fail (printf "csi.kubeletDir is %q: write kubelet's root directory, such as /var/lib/kubelet" $kubelet) -}}
{{- end -}}
{{- /* Nothing that looks for the provisioner's pods may find these. */ -}}
{{- $selector := dict "app.kubernetes.io/name" "nfs-provisioner-node" "app.kubernetes.io/instance" $.Release.Name -}}
{{- $labels := merge (deepCopy $selector) (omit (include "nfs-provisioner.labels" $ | fromYaml) "app" "release") -}}
{{- $name := printf "%s-node" (include "nfs-provisioner.fullname" $ | trunc 58 | trimSuffix "-") -}}
{{ include "nfs-provisioner.emptyAccount" (list $name $.Release.Namespace $labels) }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ quote . }}
  labels: {{- include "nfs-provisioner.labels" $ | nindent 4 }}
spec:
  # An attachment would not stop a dead node's writes. The server's lock does.
  attachRequired: false
  podInfoOnMount: false
  fsGroupPolicy: File
  # An inline volume would let any pod name a path of the export.
  volumeLifecycleModes: [Persistent]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate:
      # A restart disturbs no pod, and one dead node must not hold the others back.
      maxUnavailable: 50%
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A mount that is made in a pod's own network hangs for good when that pod ends.
      hostNetwork: true
      # The node's resolver, so that the server's name means what it does to kubelet, and needs no cluster DNS.
      dnsPolicy: Default
      {{- with include "nfs-provisioner.text" $values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $values.nodeSelector }}
      nodeSelector: {{- include "nfs-provisioner.textMap" . | nindent 8 }}
      {{- end }}
      {{- with $values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with (include "nfs-provisioner.podSettings" $ | fromYaml).imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: node
          image: {{ include "nfs-provisioner.nodeImage" $ | quote }}
          imagePullPolicy: {{ include "nfs-provisioner.pullPolicy" (list "image.pullPolicy" ($.Values.image).pullPolicy) }}
          args: [node]
          env:
            {{- range include "nfs-provisioner.env" $ | fromYamlArray }}
            {{- if regexMatch "^((FORMER_)?NFS_(SERVER|PATH|SERVER_ALIASES)|EXTRA_EXPORTS|ACT_AS_OWNER|CSI_DRIVER_NAME|LOG_.*)$" .name }}
            {{- list . | toYaml | nindent 12 }}
            {{- end }}
            {{- end }}
            - name: KUBELET_DIR
              value: {{ quote $kubelet }}
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          readinessProbe:
            exec:
              command: [nfs-provisioner, node, --check]
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            {{- $values.resources | default (dict "requests" (dict "cpu" "10m" "memory" "16Mi")) | toYaml | nindent 12 }}
          securityContext:
            # Kubernetes passes mounts back to the node only from a privileged container.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: kubelet
              mountPath: {{ quote $kubelet }}
              mountPropagation: Bidirectional
            # New loop devices appear only in the node's own /dev.
            - name: dev
              mountPath: /dev
            # Here systemd reads that a disk's mount needs the network.
            - name: libmount
              mountPath: /run/mount
      volumes:
        - name: kubelet
          hostPath:
            path: {{ quote $kubelet }}
            type: Directory
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        - name: libmount
          hostPath:
            path: /run/mount
            type: DirectoryOrCreate
{{- end }}
