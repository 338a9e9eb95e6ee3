apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - services.yaml
images:
  - name: stream-ad
    newName: registry.example/stream-ad
    newTag: 0.1.0
# Any flag of `stream-ad run` can be set here. A change rolls the workers.
configMapGenerator:
  - name: stream-ad
    literals:
      - STREAM_AD_BOOTSTRAP=kafka:9092
      - STREAM_AD_PARTITIONS=4
