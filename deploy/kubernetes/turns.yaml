apiVersion: apps/v1
kind: Deployment
metadata:
  name: jingwei-turns
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: jingwei
      app.kubernetes.io/component: turns
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: worker
          args: [worker, app.py, --log-json]
          env:
            - name: MODEL_URL
              valueFrom:
                secretKeyRef: {name: jingwei-model, key: url}
            - name: MODEL_NAME
              valueFrom:
                secretKeyRef: {name: jingwei-model, key: name}
            - name: MODEL_API_KEY
              valueFrom:
                secretKeyRef: {name: jingwei-model, key: api-key, optional: true}
