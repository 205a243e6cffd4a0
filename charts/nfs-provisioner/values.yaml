# nfs.server, nfs.path and image.repository are enough for an install.
# This file lists every key that the chart knows. It refuses any other, unless its value is null.

image:
  # -- Required. No image is published: build the Dockerfile and push it to a registry of yours.
  repository: ""
  # -- Text, so quote "1.10". Empty means the chart's appVersion.
  tag: ""
  # -- Such as sha256:0123... The nodes then pull that image, whatever the tag says.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nfs:
  # -- Required. Host name, IPv4 or IPv6 address, as the nodes reach it. server:/path works too.
  server: ""
  path: /nfs-storage
  # -- For the provisioner's own mount, and for each of its classes that has none. Such as [nfsvers=4.1, hard].
  # Options that prolong caching, such as nocto or actimeo=600, go only to the classes.
  mountOptions: []
  # -- Other names of the same server, as older PVs spell it.
  serverAliases: []
  # -- Mode of a new directory, as quoted text: YAML reads a bare 0770 as 504. Empty means "0777".
  defaultMode: ""
  # -- Owner and group of a new directory. Empty means no chown.
  defaultUid: ""
  defaultGid: ""
  # -- Name of the export's volume in the pod.
  volumeName: export
  # -- From the older chart. The PV of the export's root is always Retain, and Recycle is refused.
  reclaimPolicy: Retain
  # The export that you are leaving, for `nfs-provisioner move`. See docs/moving.md.
  former:
    # -- Give one or both. One that is empty is the same as the new export's.
    server: ""
    path: ""
    # -- For the provisioner's own mount of it.
    mountOptions: []
    # -- Other names of that server, as older PVs spell it.
    serverAliases: []
    # -- Set this to false if the server is dead: kubelet starts no pod with a mount that does not answer.
    mounted: true
    # -- It is gone for good. It is not mounted, and no claim waits for what was on it.
    lost: false

# -- Up to 14 more exports. A class chooses one with its value `export`.
# Kubelet starts no pod with a mount that does not answer, so give a server that is often off a release of its own.
extraExports: []
#    # Required. At most 40 lower-case letters, digits and dashes. nfs.* is named default, and nfs.former is former.
#  - name: fast
#    # Required. These four are written as in nfs.*, and take nothing from there.
#    server: ssd.example.com
#    path: /srv/fast
#    mountOptions: []
#    serverAliases: []
#    # As in nfs.former.
#    mounted: true
#    lost: false
#    # You are leaving it: it gets no new volume, and nothing on it is erased.
#    draining: false

storageClass:
  create: true
  name: nfs-client
  # -- The `provisioner` of every class. Empty means cluster.local/<full name>.
  provisionerName: ""
  # -- Serve claims that name no class.
  defaultClass: false
  allowVolumeExpansion: true
  # -- Delete, or Retain to keep both the PV and its data.
  reclaimPolicy: Delete
  # -- Immediate or WaitForFirstConsumer.
  volumeBindingMode: Immediate
  # -- Such as ${.PVC.namespace}/${.PVC.name}. Empty means ${.PVC.namespace}-${.PVC.name}-${.PV.name}.
  pathPattern: ""
  # -- False erases a deleted claim's data.
  archiveOnDelete: true
  # -- archive, delete or retain. Overrides archiveOnDelete. true and false are ignored, with a warning.
  # The two become the class's annotation nfs-provisioner/onDelete, so an upgrade can change them.
  onDelete: ""
  # -- Empty means those of its export, such as nfs.mountOptions.
  mountOptions: []
  allowedTopologies: []
  annotations: {}
  # -- Access mode of the provisioner's own PV and claim for the export's root. Of a list, the widest counts.
  accessModes: ReadWriteMany
  # -- Let the node plugin mount this class's volumes, for fsGroup and VolumeSnapshots. It needs csi.enabled.
  csi: false
  # -- directory, or disk for databases and Block claims. A disk needs csi: true. See docs/how-to.md#which-kind-of-volume.
  volumeType: ""

  # The rest become annotations of the class, so an upgrade can change them. Empty means the default shown.
  # -- The name of the export that gets its new volumes (default, which is nfs.*). See extraExports.
  export: ""
  # -- Let claims of different namespaces share a directory (false).
  allowSharing: ""
  # -- Mode (quoted text), owner and group of new directories (nfs.defaultMode, defaultUid and defaultGid).
  # The mode "0" means no chmod.
  mountPermissions: ""
  uid: ""
  gid: ""
  # -- Let a claim's annotations choose its mode and owner (true).
  allowClaimPermissions: ""
  # -- Give each volume its own group from this range (none). Set both, and neither gid nor mountPermissions.
  gidMin: ""
  gidMax: ""
  # -- Erase archives after this long, such as 30d (never).
  archiveRetention: ""
  # -- Give a new claim the newest archive or backup of its namespace and name (false).
  autoRestore: ""
  # -- Measure the space that each volume uses (true).
  measureUsage: ""
  # -- Take a snapshot of each volume this often, such as 1d, or at the times of a cron expression, such as "0 2 * * *" (never).
  snapshotEvery: ""
  # -- The number of scheduled snapshots that each volume keeps, or tiers such as hourly=24,daily=7,weekly=4,monthly=6 (7).
  # With --set, write each comma as \, or use spaces instead.
  snapshotsKept: ""
  # -- Send a backup of each volume this often, written like snapshotEvery (never). It needs the values below `backup`.
  backupEvery: ""
  # -- Written like snapshotsKept (daily=7,weekly=4,monthly=6).
  backupsKept: ""
  # -- snapshot, or volume to read the live directory, which needs no room on the export (snapshot).
  backupFrom: ""
  # -- The zone in which cron expressions, tiers and times to restore are read, such as Europe/Berlin (UTC).
  timeZone: ""
  # -- Make each claim's size a real limit (no). It needs the quota agent on the server: see docs/quotas.md.
  # Volumes keep their limits when this is emptied again, and false lifts them.
  enforceSize: ""
  # -- Let a new disk take its space as it is written, and not reserve it all (false).
  thin: ""

# -- More classes. Each takes the keys of storageClass, apart from create, provisionerName and
# accessModes. A key left out has the default above, whatever storageClass is set to.
extraStorageClasses: []
#  - name: nfs-scratch
#    onDelete: delete

# Backups to a restic repository. They add one container to the provisioner's pod. See docs/backups.md.
backup:
  # -- restic's URL, such as s3:https://s3.example.com/bucket or rest:https://backup.example.com/home. It turns backups on.
  repository: ""
  # -- Required then. A Secret in the release's namespace, with RESTIC_PASSWORD and the keys of the back end.
  secret: ""
  # -- Required then. The name of this site, such as home. Keep it when you rebuild the cluster, and give no other cluster the same.
  name: ""
  # -- The Dockerfile's target `backup`, with its tag or digest. Empty means image.repository with -backup, and image.tag.
  image: ""
  # -- Empty asks for 32Mi, with a limit of 2Gi, which fits the restore of a million files.
  resources: {}

# The node plugin: one privileged pod on each node, which needs Kubernetes 1.29. Classes choose it with csi: true.
csi:
  enabled: false
  # -- The `provisioner` of those classes. Empty means <release>.nfs-provisioner.csi. It cannot change once PVs have it.
  driverName: ""
  # -- Kubelet's root directory. MicroK8s has /var/snap/microk8s/common/var/lib/kubelet, and k0s /var/lib/k0s/kubelet.
  kubeletDir: /var/lib/kubelet
  # -- The Dockerfile's target `node`, with its tag or digest. Empty means image.repository with -node, and image.tag.
  image: ""
  # -- Empty asks for 16Mi. There is no limit, since a pod that is killed while it formats a disk must start over.
  resources: {}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists

# The quota agent as a pod, for an NFS server that is also a node of this cluster. On any other server, use the systemd
# unit in deploy/. The pod runs as root with five capabilities and a hostPath, so its namespace must allow that.
quotaAgent:
  enabled: false
  # -- Required. The node that is the server.
  nodeName: ""
  # -- The exported directory on that node. Empty means nfs.path.
  path: ""
  # -- The project ids that it may use. Empty means 1500000000-1500999999.
  ids: ""
  # -- Empty asks for 16Mi, with a limit of 128Mi.
  resources: {}

# -- Older provisioner names whose PVs this install serves too.
provisionerAliases: []
# -- Ids of clusters that no longer exist. Their records and PVs become this cluster's.
formerClusters: []
# -- Pause between usage scans; 0 turns them off. Empty means 6h.
usageInterval: ""
# -- Where the pod mounts the export.
mountPath: /persistentvolumes
# -- Accept a mount that is not NFS. For tests only.
localExport: false
# -- Address for probes and metrics, such as 0.0.0.0:9090. Empty means port 8080 on both IP families.
httpAddress: ""
log:
  # -- text or json.
  format: text
  # -- error, warn, info, debug or trace.
  level: info

# -- One replica works and the others stand by.
replicaCount: 1
# -- Recreate or RollingUpdate.
strategyType: Recreate
leaderElection:
  enabled: true
  # -- The longest wait for a standby after the leader dies, from 1s to a year. Empty means 15s.
  leaseDuration: ""
podDisruptionBudget:
  # -- Empty means true with several replicas.
  enabled: ""
  maxUnavailable: 1
# -- Empty spreads several replicas over nodes, where it can.
topologySpreadConstraints: []

# -- Empty means defaultResources. The two are never merged, since a request of yours could exceed a limit of ours.
resources: {}
defaultResources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi

# -- Where the server squashes root, read, copy and erase each file as its owner. This adds the capabilities SETUID and
# SETGID, which Pod Security "baseline" allows. A pod that is set to run as another user than root gets neither, and
# nor does one on OpenShift, unless its runAsUser is 0.
actAsOwner: true
# No user is set, so the pod runs as root, with no capabilities but those of actAsOwner.
# For Pod Security "restricted" add runAsNonRoot: true, runAsUser and runAsGroup; on OpenShift, runAsNonRoot alone.
podSecurityContext:
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 2

rbac:
  create: true
# The provisioner's account. The node plugin and the quota agent always get their own, with no rights.
serviceAccount:
  create: true
  name: ""
  annotations: {}

nameOverride: ""
fullnameOverride: ""
# -- For every object and the pod.
labels: {}
# -- For the pod alone. It cannot change app, release, app.kubernetes.io/name or app.kubernetes.io/instance.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

metrics:
  service:
    enabled: false
    annotations: {}
  # -- Needs the Prometheus Operator. Makes the Service too.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # -- A PrometheusRule. Needs the Prometheus Operator.
  alerts:
    enabled: false
    labels: {}
    # -- The `job` label of this release's series. Empty means the Service's name, as the ServiceMonitor gives.
    job: ""
    # -- Where your people read docs/monitoring.md. Each alert links to its own section there.
    runbookUrl: docs/monitoring.md
    # -- The export is filling when less than this much is free.
    minFreePercent: 10
  # -- A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}

# `helm test` runs this image, which needs sh, cat and sync. It mounts a volume as each class would,
# apart from those whose export is draining or not mounted.
tests:
  image: docker.io/library/busybox:1.37
  pullPolicy: IfNotPresent

# -- From the older chart. This chart has no PodSecurityPolicy, so true is refused where the cluster still has them.
podSecurityPolicy:
  enabled: false
# -- From the older chart. Mounts an emptyDir in place of the export, so no claim is served.
buildMode: false
# -- For a parent chart. This chart reads neither.
enabled:
global: {}
