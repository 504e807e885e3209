# A pod with the program and the volume, to prepare data and to look at results.
apiVersion: v1
kind: Pod
metadata:
  name: heter-ps-shell
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: shell
      image: ${IMAGE}
      command: [sleep, infinity]
      workingDir: /jobs
      volumeMounts: [{ name: jobs, mountPath: /jobs }]
  volumes: [{ name: jobs, persistentVolumeClaim: { claimName: heter-ps } }]
