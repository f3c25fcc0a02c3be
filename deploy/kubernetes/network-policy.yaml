# Workers only make connections. Nothing but the monitoring namespace may reach their metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jingwei
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: jingwei
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: http
