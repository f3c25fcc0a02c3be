apiVersion: apps/v1
kind: Deployment
metadata:
  name: jingwei-payments
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: jingwei
      app.kubernetes.io/component: payments
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: worker
          args: [worker, app.py, --log-json, --pool, payments, --concurrency, "4", --rate, "10"]
