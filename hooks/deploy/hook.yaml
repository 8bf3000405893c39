apiVersion: v1
kind: Namespace
metadata:
  name: hook
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Service
metadata:
  name: hook
spec:
  selector: {app: hook}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hook
spec:
  selector:
    matchLabels: {app: hook}
  template:
    metadata:
      labels: {app: hook}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hook
          image: runtime
          workingDir: /hook
          command: [sh, -c, 'eval "exec $(sed -n "s/^web://p" Procfile)"']
          env:
            - {name: PORT, value: "8080"}
            # Compilers need somewhere to write.
            - {name: HOME, value: /tmp}
            - {name: CARGO_HOME, value: /tmp/cargo}
            - {name: CARGO_TARGET_DIR, value: /tmp/target}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: hook, mountPath: /hook}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: hook, configMap: {name: hook}}
        - {name: tmp, emptyDir: {}}
