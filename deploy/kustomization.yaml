apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# Set the namespace, which must exist, the image and the export here. Keep at least one mount option.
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
