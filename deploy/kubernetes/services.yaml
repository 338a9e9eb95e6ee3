# Every worker shows the whole queue, but a page that changes worker has to load it afresh.
apiVersion: v1
kind: Service
metadata:
  name: stream-ad
spec:
  selector: {app.kubernetes.io/name: stream-ad}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# For Prometheus, which must also find the workers that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: stream-ad-workers
spec:
  selector: {app.kubernetes.io/name: stream-ad}
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8000, targetPort: http}
