# One volume that all pods write to. Elsewhere, name any ReadWriteMany class in the claim.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: heter-ps-efs
provisioner: efs.csi.aws.com
reclaimPolicy: Retain
parameters:
  provisioningMode: efs-ap
  fileSystemId: ${EFS}
  directoryPerms: "700"
  uid: "1000"
  gid: "1000"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: heter-ps
spec:
  accessModes: [ReadWriteMany]
  storageClassName: heter-ps-efs
  resources:
    requests:
      storage: 10Gi # required, though EFS grows by itself
