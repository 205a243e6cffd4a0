apiVersion: v2
name: nfs-provisioner
description: Gives each PersistentVolumeClaim a directory on an NFS export
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.24.0-0"
keywords: [nfs, storage, provisioner]
