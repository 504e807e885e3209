apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: heter-ps
spec:
  mpiImplementation: MPICH
  slotsPerWorker: 1
  sshAuthMountPath: /home/heter/.ssh
  runPolicy:
    # Each failure starts the launcher again, and --resume goes on from the last checkpoint.
    backoffLimit: 10
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: launcher
              image: ${IMAGE}
              # Each start waits up to 300 s for the workers.
              command: [launcher.sh, "300"]
              args:
                - mpirun
                - -n
                - "3"
                - heter-ps
                - train
                - --job-dir=/jobs/demo
                - --holdout=0.2
                - --lr=0.05
                - --epochs=2
                - --save-every=500
                - --resume
                - --timeout=120
              resources:
                requests: { cpu: 100m, memory: 128Mi }
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template:
        spec:
          # The time that a worker which is drained leaves the job to save.
          terminationGracePeriodSeconds: 300
          containers:
            - name: worker
              image: ${IMAGE}
              command: [worker.sh, /usr/sbin/sshd, -De]
              readinessProbe:
                tcpSocket: { port: 2222 }
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { cpu: "1", memory: 2Gi }
              volumeMounts: [{ name: jobs, mountPath: /jobs }]
          volumes: [{ name: jobs, persistentVolumeClaim: { claimName: heter-ps } }]
