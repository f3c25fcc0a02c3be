# What every pod has in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    spec:
      terminationGracePeriodSeconds: 120 # longer than any tool's timeout
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named jingwei-http would set JINGWEI_HTTP_PORT.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: jingwei-app
          envFrom:
            - configMapRef: {name: jingwei}
            - secretRef: {name: jingwei}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
