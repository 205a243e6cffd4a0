# The values of csi-driver-nfs's chart that this one lacks, for the refusal in templates/_keys.tpl.
# A map's entry stands for each of its keys that has none of its own.

# The keys that take each one's place.
replaced:
  customLabels: labels
  kubeletDir: csi.kubeletDir
  image.baseRepo: image.repository
  image.nfs.repository: image.repository
  image.nfs.tag: image.tag
  image.nfs.pullPolicy: image.pullPolicy
  rbac.name: fullnameOverride
  serviceAccount.controller: serviceAccount.name
  driver.name: csi.driverName
  driver.mountPermissions: nfs.defaultMode
  feature.enableFSGroupPolicy: csi.enabled and storageClass.csi
  feature.propagateHostMountOptions: nfs.mountOptions
  controller.name: fullnameOverride
  controller.replicas: replicaCount
  controller.strategyType: strategyType
  controller.runOnMaster: nodeSelector and tolerations
  controller.runOnControlPlane: nodeSelector and tolerations
  controller.enableSnapshotter: csi.enabled and storageClass.csi
  controller.livenessProbe: livenessProbe
  controller.livenessProbe.healthPort: httpAddress
  controller.logLevel: log.level
  controller.workingMountDir: mountPath
  controller.defaultOnDeletePolicy: storageClass.onDelete
  controller.affinity: affinity
  controller.nodeSelector: nodeSelector
  controller.priorityClassName: priorityClassName
  controller.tolerations: tolerations
  controller.resources: resources
  node.name: fullnameOverride
  node.logLevel: log.level
  node.affinity: csi.nodeSelector
  node.nodeSelector: csi.nodeSelector
  node.priorityClassName: csi.priorityClassName
  node.tolerations: csi.tolerations
  node.resources: csi.resources
  storageClass.parameters.server: nfs.server
  storageClass.parameters.share: nfs.path
  storageClass.parameters.subDir: storageClass.pathPattern
  storageClass.parameters.onDelete: storageClass.onDelete
  storageClass.parameters.mountPermissions: storageClass.mountPermissions
  storageClass.parameters.csi.storage.k8s.io/provisioner-secret-name: nfs.mountOptions
  storageClass.parameters.csi.storage.k8s.io/provisioner-secret-namespace: nfs.mountOptions

# Why none does.
dropped:
  image.csiProvisioner: &sidecar this chart has no sidecars
  image.csiResizer: *sidecar
  image.csiSnapshotter: *sidecar
  image.livenessProbe: *sidecar
  image.nodeDriverRegistrar: *sidecar
  nodeDriverRegistrar: *sidecar
  node.livenessProbe: *sidecar
  image.externalSnapshotter: &snapshotter install snapshot-controller and its CRDs apart from this chart
  externalSnapshotter: *snapshotter
  volumeSnapshotClass: make a VolumeSnapshotClass yourself, whose driver is csi.driverName
  serviceAccount.node: the node plugin gets an account of its own, with no rights
  feature.enableInlineVolume: an inline volume would let any pod name a path of the export
  controller.useTarCommandInSnapshot: &tar a snapshot is a copy of the files, and no tar file
  controller.enableSnapshotCompression: *tar
  controller.dnsPolicy: &dns the server's name resolves as it does for kubelet
  node.dnsPolicy: *dns
  controller.revisionHistoryLimit: &history Kubernetes's default applies
  node.revisionHistoryLimit: *history
  node.maxUnavailable: a restart of the node plugin disturbs no pod, so half of the nodes are updated at once
