# Needs a Secret with the key, and the image in a registry that the cluster can reach. See docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outrider
  labels:
    app.kubernetes.io/name: outrider
spec:
  replicas: 1
  # Longer than the startup probe allows, so that a slow download does not fail the rollout.
  progressDeadlineSeconds: 2100
  selector:
    matchLabels:
      app.kubernetes.io/name: outrider
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outrider
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      # Longer than the preStop pause and --shutdown-timeout together.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: outrider
          image: outrider:0.1.0
          args:
            - --model=HuggingFaceTB/SmolLM2-1.7B-Instruct
            - --port=8000
            - --shutdown-timeout=25
          env:
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef:
                  name: outrider
                  key: api-key
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: outrider
                  key: hf-token
                  optional: true
          ports:
            - name: http
              containerPort: 8000
          # The server sizes its threads and its KV cache to these limits.
          resources:
            requests:
              cpu: "4"
              memory: 8Gi
            limits:
              cpu: "4"
              memory: 8Gi
          # Allows half an hour to download and load the model.
          startupProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          # /health fails when the engine is stuck, and not when it is merely busy.
          livenessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            # SIGTERM closes the port at once, so first let the Service stop sending requests here.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
      volumes:
        # A PersistentVolumeClaim in its place spares each new pod the download.
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: outrider
  labels:
    app.kubernetes.io/name: outrider
spec:
  selector:
    app.kubernetes.io/name: outrider
  ports:
    - name: http
      port: 8000
      targetPort: http
