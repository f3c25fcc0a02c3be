apiVersion: apps/v1
kind: Deployment
metadata:
  name: jingwei-search
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: jingwei
      app.kubernetes.io/component: search
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: worker
          args: [worker, app.py, --log-json, --pool, search, --concurrency, "16"]
