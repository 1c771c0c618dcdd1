# For training pods with hostNetwork: true. docs/deployment.md says how to make the image and the secret.
apiVersion: v1
kind: Service
metadata:
  name: mlcc-switch
spec:
  selector: {app: mlcc-switch}
  ports:
    - {name: grpc, port: 7411}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlcc-switch
spec:
  # Two behind one service would each see half of the cluster. Jobs run on while there is none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mlcc-switch}
  template:
    metadata:
      labels: {app: mlcc-switch}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534}
      containers:
        - name: switch
          image: mlcc:0.1.0
          args: [switch, "--listen=[::]:7411", --tls=/tls, --max-weight=4, --state=/state]
          ports:
            - {name: grpc, containerPort: 7411}
          readinessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: state # a persistentVolumeClaim here keeps pauses and savings when the pod moves
          emptyDir: {}
        - name: tls
          secret: {secretName: mlcc-switch, defaultMode: 288} # 0440
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mlcc-agent
spec:
  selector:
    matchLabels: {app: mlcc-agent}
  template:
    metadata:
      labels: {app: mlcc-agent}
    spec:
      hostNetwork: true
      hostPID: true # to find each socket's job
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: agent
          image: mlcc:0.1.0
          args: [agent, --switch=mlcc-switch:7411, --tls=/tls]
          env:
            - name: MLCC_AGENT_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 200m, memory: 128Mi}
          securityContext:
            privileged: true # in any other container, /proc/sys is read-only
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /run/mlcc}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /run/mlcc, type: DirectoryOrCreate}
        - name: tls # each node holds only its own key
          hostPath: {path: /etc/mlcc/host, type: Directory}
