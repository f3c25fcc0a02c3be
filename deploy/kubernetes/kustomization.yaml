# Workers and the console: Temporal and PostgreSQL are yours to provide. See docs/operating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [turns.yaml, search.yaml, payments.yaml, console.yaml, network-policy.yaml]
images:
  - name: jingwei-app
    newTag: 0.2.0
configMapGenerator:
  - name: jingwei
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default
      # Probes and Prometheus come to the pod's own address. network-policy.yaml keeps all else out.
      - JINGWEI_HTTP_HOST=0.0.0.0
patches:
  - path: pod.patch.yaml
    target: {kind: Deployment}
  - path: worker.patch.yaml
    target: {kind: Deployment, name: jingwei-(turns|search|payments)}
