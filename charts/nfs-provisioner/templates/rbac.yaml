{{- if include "nfs-provisioner.on" (list "rbac.create" (.Values.rbac).create) -}}
{{- $fullname := include "nfs-provisioner.fullname" . -}}
{{- $lease := include "nfs-provisioner.lockName" (include "nfs-provisioner.provisionerName" .) -}}
{{- $locks := list $lease -}}
{{- range include "nfs-provisioner.items" .Values.provisionerAliases | fromJsonArray -}}
{{- $locks = append $locks (include "nfs-provisioner.lockName" .) -}}
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $fullname }}-runner
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
rules:
  # Make a PV for each claim, keep its policy, size and finalizer, reread it before a reclaim, and delete it after.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  # See the claims that wait, and reread one before acting on its absence.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  # Finish an expansion.
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # Read each class's parameters, afresh before a reclaim.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # Say why a claim waits, and what became of a volume's data.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Only for `restore`, `move` and a disk that has stopped: find the pods that use a claim.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only for their --restart: refuse before the PV goes if the pods could not be evicted. The command does the evicting.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- if include "nfs-provisioner.driverName" . }}
  # Take and delete the snapshot that a content stands for, mark it meanwhile, and remove its finalizer. Delete a content
  # that has failed, when a Pending claim keeps its deleted VolumeSnapshot from going.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch, delete]
  # Say that the snapshot is ready, or why it is not.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  # Find the content behind a claim's data source.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get]
  # Check the `server` and `share` of a VolumeSnapshotClass.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get]
  # Refuse a VolumeGroupSnapshot, and let it be deleted.
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [patch]
  {{- end }}
  # The UID of kube-system tells this cluster from others on the same export. That of a claim's namespace keeps its
  # archives from a later namespace of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: run-{{ $fullname }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $fullname }}-runner
subjects:
  - kind: ServiceAccount
    name: {{ include "nfs-provisioner.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-locking-{{ $fullname }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
rules:
  {{- if include "nfs-provisioner.boolean" (list "leaderElection.enabled" (.Values.leaderElection).enabled) | ne "false" }}
  # Make the Lease. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Hold that one Lease, or watch it as a standby.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $lease }}]
    verbs: [get, list, watch, update]
  {{- end }}
  # Wait while nfs-subdir-external-provisioner still renews its lock for the same name.
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: {{ uniq $locks | toJson }}
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader-locking-{{ $fullname }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nfs-provisioner.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leader-locking-{{ $fullname }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nfs-provisioner.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
