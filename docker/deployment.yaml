# Turnguard as a service of its own: replicas that share one PostgreSQL ledger, so that none needs affinity.
# Agents use http://turnguard:8742/v1. Push the image where the cluster can pull it, and make the secret first:
#   kubectl create secret generic turnguard --from-literal=ledger=postgresql://… --from-literal=admin-token=…
apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnguard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: turnguard}
  template:
    metadata:
      labels: {app: turnguard}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8742"
        prometheus.io/path: /_turnguard/metrics
    spec:
      automountServiceAccountToken: false
      # The Service below would otherwise set TURNGUARD_PORT to a URL.
      enableServiceLinks: false
      # The pause before stopping, SHUTDOWN_GRACE_SECONDS, and time to write the last records.
      terminationGracePeriodSeconds: 145
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: turnguard}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: turnguard
          image: turnguard:0.4.0
          env:
            - name: TURNGUARD_UPSTREAM
              value: https://api.openai.com/v1
            # A second upstream, at http://turnguard:8742/profiles/azure/v1. While this is empty, that path gets 404.
            - name: TURNGUARD_PROFILES__AZURE__UPSTREAM
              value: ""  # as in https://RESOURCE.openai.azure.com/openai/v1
            # Start by observing. Change this to guard once the page shows what that would do.
            - name: TURNGUARD_MODE
              value: observe
            - name: TURNGUARD_LEDGER
              valueFrom:
                secretKeyRef: {name: turnguard, key: ledger}
            - name: TURNGUARD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: turnguard, key: admin-token}
            # A roll-out should not cut off a model that thinks for a minute or two.
            - name: TURNGUARD_SHUTDOWN_GRACE_SECONDS
              value: "120"
            # These three keep the process under its memory limit of 512Mi. It takes about 100 MiB when idle, all turns
            # together hold up to 128 MiB, and one repair and one WebSocket frame take up to nine bodies more: 444 MiB.
            - name: TURNGUARD_MAX_BUFFERED_BYTES
              value: 128MiB
            - name: TURNGUARD_MAX_BODY_BYTES
              value: 24MiB
            - name: TURNGUARD_MAX_HELD_BYTES
              value: 16MiB
          ports:
            - name: http
              containerPort: 8742
          # No probe depends on the database, since turns go on without it.
          startupProbe:
            httpGet: {path: /_turnguard/health, port: http}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /_turnguard/health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /_turnguard/health, port: http}
            timeoutSeconds: 5
          lifecycle:
            # The proxy stops listening on SIGTERM, and the Service takes a moment to stop sending to it.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: turnguard
spec:
  selector: {app: turnguard}
  ports:
    - name: http
      port: 8742
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turnguard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: turnguard}
