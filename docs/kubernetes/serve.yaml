# Servers that follow the job's checkpoints. They have no authentication, so the Service is internal.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: heter-ps-serve
spec:
  replicas: 2
  selector:
    matchLabels: { app: heter-ps-serve }
  template:
    metadata:
      labels: { app: heter-ps-serve }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      # The pause before SIGTERM, and the server's --timeout.
      terminationGracePeriodSeconds: 40
      containers:
        - name: serve
          image: ${IMAGE}
          command: [heter-ps, serve, /jobs/demo/output, --listen=0.0.0.0:8000, --threads=1]
          ports: [{ name: http, containerPort: 8000 }]
          # Up to ten minutes to load the first version.
          startupProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
          # A server at its limit of connections answers 503, and a restart would not help it.
          livenessProbe:
            tcpSocket: { port: http }
          # The Service stops sending connections before the server stops taking them.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          # Room for two versions of the model, and for requests.
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 1Gi }
          volumeMounts: [{ name: jobs, mountPath: /jobs, readOnly: true }]
      volumes: [{ name: jobs, persistentVolumeClaim: { claimName: heter-ps } }]
---
apiVersion: v1
kind: Service
metadata:
  name: heter-ps-serve
spec:
  selector: { app: heter-ps-serve }
  ports: [{ name: http, port: 8000, targetPort: http }]
