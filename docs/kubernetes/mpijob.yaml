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
              # MPICH does not wait for the pods' names to appear in DNS.
              command:
                - sh
                - -c
                - >-
                  for host in $(cut -d: -f1 /etc/mpi/hostfile); do
                  until ssh -n "$host" getent hosts "$(hostname)"; do sleep 2; done;
                  done; exec "$@"
                - launcher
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
          containers:
            - name: worker
              image: ${IMAGE}
              command: [/usr/sbin/sshd, -De]
              readinessProbe:
                tcpSocket: { port: 2222 }
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { cpu: "1", memory: 2Gi }
              volumeMounts: [{ name: jobs, mountPath: /jobs }]
          volumes: [{ name: jobs, persistentVolumeClaim: { claimName: heter-ps } }]
