# kustomize doesn't know that a PV names its claim's namespace. Overlays inherit this.
namespace:
  - kind: PersistentVolume
    path: spec/claimRef/namespace
nameReference:
  - kind: PersistentVolumeClaim
    fieldSpecs:
      - kind: PersistentVolume
        path: spec/claimRef/name
