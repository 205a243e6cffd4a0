# Carries the word from kustomization.yaml into every name, and into every reference to one.
# Each name is split at its dashes, and `index` says which part is the word.
# kustomize itself renames the bindings' subjects, provided that kustomization.yaml sets a namespace.
- source: {kind: ConfigMap, name: names, fieldPath: data.word}
  targets:
    - select: {labelSelector: app=nfs-provisioner}
      fieldPaths: [metadata.labels.release, "metadata.labels.[app.kubernetes.io/instance]"]
      options: {delimiter: "-", index: 0}
    - select: {labelSelector: app=nfs-provisioner}
      reject: [{kind: ClusterRoleBinding}, {kind: Role}, {kind: RoleBinding}]
      fieldPaths: [metadata.name]
      options: {delimiter: "-", index: 0}
    - select: {kind: PersistentVolume}
      fieldPaths: [spec.claimRef.name]
      options: {delimiter: "-", index: 0}
    - select: {kind: PersistentVolumeClaim}
      fieldPaths: [spec.volumeName]
      options: {delimiter: "-", index: 0}
    - select: {kind: Deployment}
      fieldPaths:
        - spec.selector.matchLabels.release
        - spec.template.metadata.labels.release
        - spec.template.metadata.labels.[app.kubernetes.io/instance]
        - spec.template.spec.serviceAccountName
        - spec.template.spec.volumes.0.persistentVolumeClaim.claimName
      options: {delimiter: "-", index: 0}
    - select: {kind: ClusterRoleBinding}
      fieldPaths: [roleRef.name]
      options: {delimiter: "-", index: 0}
    # run-WORD-provisioner
    - select: {kind: ClusterRoleBinding}
      fieldPaths: [metadata.name]
      options: {delimiter: "-", index: 1}
    # The locks, cluster.local-WORD-provisioner
    - select: {kind: Role}
      fieldPaths: [rules.1.resourceNames.0, rules.2.resourceNames.0]
      options: {delimiter: "-", index: 1}
    # leader-locking-WORD-provisioner
    - select: {kind: Role}
      fieldPaths: [metadata.name]
      options: {delimiter: "-", index: 2}
    - select: {kind: RoleBinding}
      fieldPaths: [metadata.name, roleRef.name]
      options: {delimiter: "-", index: 2}

# cluster.local/WORD-provisioner
- source: {kind: Deployment, fieldPath: metadata.name}
  targets:
    - select: {kind: Deployment}
      fieldPaths: ["spec.template.spec.containers.0.env.[name=PROVISIONER_NAME].value"]
      options: {delimiter: /, index: 1}
    - select: {kind: StorageClass}
      fieldPaths: [provisioner]
      options: {delimiter: /, index: 1}
