apiVersion: v1
kind: Service
metadata:
  name: mlcc-switch
spec:
  selector: {app: mlcc-switch}
  ports:
    - {name: grpc, port: 7411}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mlcc-topology
data:
  topology.toml: {{ quote .Values.switch.topology }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlcc-switch
spec:
  {{- if .Values.switch.etcd }}
  {{- if and .Values.switch.claim (gt (int .Values.switch.replicas) 1) }}
  {{- fail "several switches cannot share switch.claim; leave it empty" }}
  {{- end }}
  replicas: {{ .Values.switch.replicas }}
  {{- else }}
  # Two behind one service would each see half of the cluster. Jobs run on while there is none.
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {app: mlcc-switch}
  template:
    metadata:
      labels: {app: mlcc-switch}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.switch.nodeSelector }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: switch
          image: {{ quote .Values.image }}
          args:
            - switch
            - --listen=[::]:7411
            - --tls=/tls
            - --state=/state
            {{- if .Values.switch.topology }}
            - --topology=/topology/topology.toml
            {{- end }}
            {{- with .Values.switch.etcd }}
            - {{ print "--etcd=" . | quote }}
            - --advertise=$(ADDRESS):7411
            {{- end }}
            {{- if .Values.switch.etcdSecret }}
            - --etcd-tls=/etcd
            {{- end }}
            {{- range .Values.switch.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: MLCC_STATUS_TLS, value: /operator} # for the operator, through kubectl exec
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: grpc, containerPort: 7411}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          resources: {{ toJson .Values.switch.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: operator, mountPath: /operator, readOnly: true}
            - {name: topology, mountPath: /topology, readOnly: true}
            - {name: state, mountPath: /state}
            {{- if .Values.switch.etcdSecret }}
            - {name: etcd, mountPath: /etcd, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.switch.etcdSecret }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        - name: tls
          secret: {secretName: mlcc-switch, defaultMode: 288} # 0440
        - name: operator
          secret: {secretName: mlcc-operator, defaultMode: 288}
        - name: topology
          configMap: {name: mlcc-topology}
        - name: state
          {{- with .Values.switch.claim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
