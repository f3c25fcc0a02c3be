apiVersion: apps/v1
kind: Deployment
metadata:
  name: jingwei-console
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: jingwei
      app.kubernetes.io/component: console
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: worker # the name that pod.patch.yaml fills in
          args: [serve, app.py, --log-json, --no-worker, --host, 0.0.0.0, --port, "8321"]
          env:
            - name: JINGWEI_TOKEN
              valueFrom:
                secretKeyRef: {name: jingwei-console, key: token}
            - name: JINGWEI_ALLOW_HOST
              valueFrom:
                secretKeyRef: {name: jingwei-console, key: host, optional: true}
          ports:
            - {name: console, containerPort: 8321}
          readinessProbe: &page
            httpGet:
              path: /
              port: console
              httpHeaders: [{name: Host, value: localhost}]
            timeoutSeconds: 5
          livenessProbe:
            <<: *page
            initialDelaySeconds: 30
            periodSeconds: 20
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: jingwei-console
spec:
  selector:
    app.kubernetes.io/name: jingwei
    app.kubernetes.io/component: console
  ports:
    - {port: 8321, targetPort: console}
