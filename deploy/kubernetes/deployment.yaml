# State lives in Kafka, so workers need no volume and no fixed name. They share the partitions and elect the desk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-ad
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ad}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-ad}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add STREAM_AD_* variables, which are settings here
      terminationGracePeriodSeconds: 40 # time for a last checkpoint
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stream-ad}
      containers:
        - name: worker
          image: stream-ad
          args: [run]
          envFrom:
            - configMapRef: {name: stream-ad}
            - secretRef: {name: stream-ad} # STREAM_AD_TOKEN, and STREAM_AD_SASL_PASSWORD if Kafka wants one
          ports:
            - {name: http, containerPort: 8000}
          # /healthz stays 200 while Kafka is away, so an outage does not restart the workers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-ad
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ad}
