apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlcc-switch
---
apiVersion: v1
kind: Service
metadata:
  name: mlcc-switch
spec:
  selector: {app: mlcc-switch}
  ports:
    - {name: grpc, port: 7411}
    {{- if .Values.switch.advice }}
    - {name: advice, port: 7412}
    {{- end }}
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
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # a new pod takes over an old one's state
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
      annotations: {kubectl.kubernetes.io/default-container: switch}
    spec:
      serviceAccountName: mlcc-switch
      automountServiceAccountToken: false # only the sidecars get it
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.switch.nodeSelector }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        {{- if not .Values.hostCertificates }}
        - name: signer
          args: [sign, /tls]
          {{- include "mlcc.switchSidecar" (list . "tls") | nindent 10 }}
        {{- end }}
        {{- if not .Values.switch.claim }}
        - name: state
          args:
            - keep-state
            - /state
            - --pod=$(POD)
            - --switches={{ if .Values.switch.etcd }}{{ .Values.switch.replicas }}{{ else }}1{{ end }}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          {{- include "mlcc.switchSidecar" (list . "state") | nindent 10 }}
        {{- end }}
      containers:
        - name: switch
          image: {{ quote .Values.image }}
          args:
            - switch
            - --listen=[::]:7411
            - --tls=/tls/switch
            - --state=/state
            {{- if .Values.switch.advice }}
            - --advice=[::]:7412
            {{- end }}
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
            - {name: MLCC_STATUS_TLS, value: /tls/operator} # for the operator, through kubectl exec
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
            {{- if .Values.hostCertificates }}
            - {name: tls, mountPath: /tls/switch, readOnly: true}
            - {name: operator, mountPath: /tls/operator, readOnly: true}
            {{- else }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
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
        {{- if .Values.hostCertificates }}
        - name: tls
          secret: {secretName: mlcc-switch, defaultMode: 288} # 0440
        - name: operator
          secret: {secretName: mlcc-operator, defaultMode: 288}
        {{- else }}
        - name: tls
          emptyDir: {medium: Memory}
        {{- end }}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef: {fieldPath: metadata.namespace}
        - name: topology
          configMap: {name: mlcc-topology}
        - name: state
          {{- with .Values.switch.claim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {} # the sidecar "state" restores and copies it
          {{- end }}
