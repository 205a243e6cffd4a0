# Rendered from charts/nfs-provisioner by scripts/render-deploy.sh.
# Replace nfs.example.com, /srv/nfs and registry.example.com in a copy, or set them in kustomization.yaml.
# Every name is made from the word nfsdir. UPGRADING? If your class is nfs-client, replace that word with nfs.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nfsdir-provisioner"
  namespace: "default"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
---
allowVolumeExpansion: true
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
  name: nfsdir-client
mountOptions:
- hard
parameters:
  archiveOnDelete: "true"
provisioner: cluster.local/nfsdir-provisioner
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
# The export's root, for the provisioner's own pod. Unlike an inline volume, a PV takes mount options and passes
# Pod Security "restricted".
apiVersion: v1
kind: PersistentVolume
metadata:
  name: "nfsdir-provisioner-root-85519468"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
spec:
  capacity:
    storage: 1Mi
  accessModes: [ReadWriteMany]
  # Anything else would put every volume's data at risk.
  persistentVolumeReclaimPolicy: Retain
  claimRef:
    namespace: "default"
    name: "nfsdir-provisioner-root-85519468"
  mountOptions:
    - hard
  nfs:
    server: "nfs.example.com"
    path: "/srv/nfs"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "nfsdir-provisioner-root-85519468"
  namespace: "default"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: "nfsdir-provisioner-root-85519468"
  resources:
    requests:
      storage: 1Mi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nfsdir-provisioner-runner
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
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
  # The UID of kube-system tells this cluster from others on the same export. That of a claim's namespace keeps its
  # archives from a later namespace of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: run-nfsdir-provisioner
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nfsdir-provisioner-runner
subjects:
  - kind: ServiceAccount
    name: "nfsdir-provisioner"
    namespace: "default"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-locking-nfsdir-provisioner
  namespace: "default"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
rules:
  # Make the Lease. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Hold that one Lease, or watch it as a standby.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cluster.local-nfsdir-provisioner"]
    verbs: [get, list, watch, update]
  # Wait while nfs-subdir-external-provisioner still renews its lock for the same name.
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: ["cluster.local-nfsdir-provisioner"]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader-locking-nfsdir-provisioner
  namespace: "default"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leader-locking-nfsdir-provisioner
subjects:
  - kind: ServiceAccount
    name: "nfsdir-provisioner"
    namespace: "default"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "nfsdir-provisioner"
  namespace: "default"
  labels:
    app: nfs-provisioner
    app.kubernetes.io/instance: nfsdir-provisioner
    app.kubernetes.io/name: nfs-provisioner
    release: nfsdir-provisioner
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: "nfs-provisioner"
      release: "nfsdir-provisioner"
  template:
    metadata:
      labels:
        app: nfs-provisioner
        app.kubernetes.io/instance: nfsdir-provisioner
        app.kubernetes.io/name: nfs-provisioner
        release: nfsdir-provisioner
    spec:
      serviceAccountName: "nfsdir-provisioner"
      enableServiceLinks: false
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: nfs-provisioner
          image: "registry.example.com/nfs-provisioner:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: ACT_AS_OWNER
              value: "true"
            - name: ENABLE_LEADER_ELECTION
              value: "true"
            - name: LOG_FORMAT
              value: "text"
            - name: LOG_LEVEL
              value: "info"
            - name: MOUNT_PATH
              value: "/persistentvolumes"
            - name: NFS_PATH
              value: "/srv/nfs"
            - name: NFS_SERVER
              value: "nfs.example.com"
            - name: PROVISIONER_NAME
              value: "cluster.local/nfsdir-provisioner"
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 2
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - SETUID
              - SETGID
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: "export"
              mountPath: "/persistentvolumes"
      volumes:
        - name: "export"
          persistentVolumeClaim:
            claimName: "nfsdir-provisioner-root-85519468"
