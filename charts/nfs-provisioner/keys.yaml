# Every key of values.yaml, with the kind of value that it takes. templates/_keys.tpl checks the values against it.
# The chart has no values.schema.json, because Helm answers a mistake with a message that names no fix.
#
#   text     Text. YAML would read a bare 1.10 as 1.1.
#   mode     Text, or 0. YAML would read a bare 0770 as 504.
#   scalar   Text, a number or a boolean. A reader in templates/_read.tpl checks it.
#   items    A list of scalars, or text with commas.
#   labels   A map of scalars, with any keys.
#   map      A map with any keys, which goes to Kubernetes as it is.
#   maps     A list of such maps.
#   secrets  A list of names, or of maps with a name.
#   classes  A list of maps with the keys of storageClass, apart from create, provisionerName and accessModes.
#   exports  A list of maps with the keys of nfs.former, and name and draining.
image:
  repository: text
  tag: text
  digest: text
  pullPolicy: text
imagePullSecrets: secrets
nfs:
  server: text
  path: text
  mountOptions: items
  serverAliases: items
  defaultMode: mode
  defaultUid: scalar
  defaultGid: scalar
  volumeName: text
  reclaimPolicy: text
  former:
    server: text
    path: text
    mountOptions: items
    serverAliases: items
    mounted: scalar
    lost: scalar
extraExports: exports
storageClass:
  create: scalar
  name: text
  provisionerName: text
  export: text
  defaultClass: scalar
  allowVolumeExpansion: scalar
  reclaimPolicy: text
  volumeBindingMode: text
  pathPattern: text
  archiveOnDelete: scalar
  onDelete: scalar
  mountOptions: items
  allowedTopologies: maps
  annotations: labels
  accessModes: items
  csi: scalar
  volumeType: text
  allowSharing: scalar
  mountPermissions: mode
  uid: scalar
  gid: scalar
  allowClaimPermissions: scalar
  gidMin: scalar
  gidMax: scalar
  archiveRetention: scalar
  autoRestore: scalar
  measureUsage: scalar
  snapshotEvery: scalar
  snapshotsKept: scalar
  backupEvery: scalar
  backupsKept: scalar
  backupFrom: text
  timeZone: scalar
  enforceSize: scalar
  thin: scalar
extraStorageClasses: classes
backup:
  repository: text
  secret: text
  name: text
  image: text
  resources: map
csi:
  enabled: scalar
  driverName: text
  kubeletDir: text
  image: text
  resources: map
  priorityClassName: text
  nodeSelector: labels
  tolerations: maps
quotaAgent:
  enabled: scalar
  nodeName: text
  path: text
  ids: text
  resources: map
provisionerAliases: items
formerClusters: items
usageInterval: scalar
mountPath: text
localExport: scalar
httpAddress: scalar
log:
  format: text
  level: text
replicaCount: scalar
strategyType: text
leaderElection:
  enabled: scalar
  leaseDuration: scalar
podDisruptionBudget:
  enabled: scalar
  maxUnavailable: scalar
topologySpreadConstraints: maps
resources: map
defaultResources: map
actAsOwner: scalar
podSecurityContext: map
securityContext: map
livenessProbe: map
readinessProbe: map
rbac:
  create: scalar
serviceAccount:
  create: scalar
  name: text
  annotations: labels
nameOverride: text
fullnameOverride: text
labels: labels
podLabels: labels
podAnnotations: labels
priorityClassName: text
nodeSelector: labels
tolerations: maps
affinity: map
extraEnv: maps
extraVolumes: maps
extraVolumeMounts: maps
metrics:
  service:
    enabled: scalar
    annotations: labels
  serviceMonitor:
    enabled: scalar
    interval: text
    labels: labels
  alerts:
    enabled: scalar
    labels: labels
    job: text
    runbookUrl: text
    minFreePercent: scalar
  dashboard:
    enabled: scalar
    labels: labels
    annotations: labels
tests:
  image: text
  pullPolicy: text
podSecurityPolicy:
  enabled: scalar
buildMode: scalar
enabled: scalar
global: map
