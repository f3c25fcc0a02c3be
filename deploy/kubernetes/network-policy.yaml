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
---
# The console is reached through your ingress controller, which should end TLS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jingwei-console
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: jingwei
      app.kubernetes.io/component: console
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: ingress
      ports:
        - port: console
