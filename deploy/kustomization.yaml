apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# Every name is made from this word: the class is WORD-client, and the provisioner is cluster.local/WORD-provisioner.
# Give each install in a cluster its own word, and never change it afterwards.
# UPGRADING? If these manifests gave you the class nfs-client, set word=nfs. Otherwise you get a second install.
configMapGenerator:
  - name: names
    literals: [word=nfsdir]
    options: {annotations: {config.kubernetes.io/local-config: "true"}}

# Set the namespace, which must exist, the image and the export here. Keep the namespace line, and one mount option.
# The provisioner's own mount gets those too, so give none that prolongs caching, such as nocto or actimeo=600.
namespace: default
images:
  - name: registry.example.com/nfs-provisioner
    newName: registry.example.com/nfs-provisioner
    newTag: "0.1.0"
patches:
  - target:
      kind: PersistentVolume
    patch: |
      - op: replace
        path: /spec/nfs
        value:
          server: nfs.example.com
          path: /srv/nfs
      - op: replace
        path: /spec/mountOptions
        value: [hard]

# The rest carries those settings to every other place that needs them.
resources:
  - nfs-provisioner.yaml
configurations:
  - kustomizeconfig.yaml
replacements:
  - path: names.yaml
  - source: {kind: PersistentVolume, fieldPath: spec.nfs.server}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=NFS_SERVER].value"]
  - source: {kind: PersistentVolume, fieldPath: spec.nfs.path}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=NFS_PATH].value"]
  - source: {kind: PersistentVolume, fieldPath: spec.mountOptions}
    targets:
      - select: {kind: StorageClass}
        fieldPaths: [mountOptions]
