# Workers, the dashboard and an autoscaler for the app `proj`. Change the image and the names.
# The Secret `proj` has CELERY_BROKER_URL, CELERY_RESULT_BACKEND and CELERY_WIRE_DASHBOARD_TOKEN.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proj-worker
spec:
  selector:
    matchLabels: {app: proj-worker}
  template:
    metadata:
      labels: {app: proj-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9808"}
    spec:
      # Running tasks get this long to end. Keep it above the time of the longest.
      terminationGracePeriodSeconds: 300
      containers:
        - name: worker
          image: example.com/proj:1.0
          command: [celery-wire, -A, proj, worker, -c, "4", --http, ":9808", --log-format, json]
          envFrom:
            - secretRef: {name: proj}
          ports:
            - {name: http, containerPort: 9808}
          # The port opens only once the app is imported.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proj-dashboard
spec:
  replicas: 1
  selector:
    matchLabels: {app: proj-dashboard}
  template:
    metadata:
      labels: {app: proj-dashboard}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9809"}
    spec:
      containers:
        - name: dashboard
          image: example.com/proj:1.0
          command: [celery-wire, -A, proj, dashboard, --host, 0.0.0.0, --port, "9809"]
          envFrom:
            - secretRef: {name: proj}
          ports:
            - {name: http, containerPort: 9809}
          readinessProbe:
            httpGet: {path: /metrics, port: http}
---
# It needs KEDA, and a Prometheus that scrapes the dashboard.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: proj-worker
spec:
  scaleTargetRef: {name: proj-worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # One worker for each 100 tasks. On Redis only a worker brings back what is parked, or what a
        # dead worker held, so those keep at least one running.
        threshold: "100"
        query: >-
          sum(max by (__name__) ({__name__=~"celery_wire_queue_(ready|held)", queue="celery"}))
          + clamp_max(max(celery_wire_queue_parked{queue="celery"}), 1)
