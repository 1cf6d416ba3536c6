# An agent with Turnguard as a native sidecar (Kubernetes 1.29 or later): it starts before the agent, stops after
# it, and does not keep the Job from completing. Build both images, and push them where the cluster can pull them.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  template:
    spec:
      restartPolicy: Never
      # A Service named turnguard would otherwise set TURNGUARD_PORT to a URL.
      enableServiceLinks: false
      # The sidecar gets what is left of this once the agent has stopped.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: turnguard
          image: turnguard:0.4.0
          restartPolicy: Always
          env:
            - name: TURNGUARD_UPSTREAM
              value: https://api.openai.com/v1
            # A second upstream, at http://127.0.0.1:8742/profiles/azure/v1. While this is empty, that path gets 404.
            - name: TURNGUARD_PROFILES__AZURE__UPSTREAM
              value: ""  # as in https://RESOURCE.openai.azure.com/openai/v1
            # These three keep the process under its memory limit of 512Mi. It takes about 100 MiB when idle, all turns
            # together hold up to 128 MiB, and one repair and one WebSocket frame take up to nine bodies more: 444 MiB.
            - name: TURNGUARD_MAX_BUFFERED_BYTES
              value: 128MiB
            - name: TURNGUARD_MAX_BODY_BYTES
              value: 24MiB
            - name: TURNGUARD_MAX_HELD_BYTES
              value: 16MiB
          ports:
            - name: turnguard
              containerPort: 8742
          startupProbe:
            httpGet: {path: /_turnguard/health, port: turnguard}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /_turnguard/health, port: turnguard}
          livenessProbe:
            httpGet: {path: /_turnguard/health, port: turnguard}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: ledger
              mountPath: /data
      containers:
        - name: agent
          image: turnguard-example-agent:0.4.0
          env:
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:8742/v1
            - name: MODEL
              value: gpt-5.4
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: openai, key: api-key}
      volumes:
        # Gone with the pod. Every record is in the container's log too; use a claim to keep the ledger itself.
        - name: ledger
          emptyDir: {}
