apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlcc-agent
---
# Pods' labels name their jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mlcc-agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
{{ include "mlcc.binding" (list . "ClusterRole" "mlcc-agent" "mlcc-agent") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mlcc-agent
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%} # jobs run on without their agent
  selector:
    matchLabels: {app: mlcc-agent}
  template:
    metadata:
      labels: {app: mlcc-agent}
    spec:
      hostNetwork: true # to see the NICs and their routes
      hostPID: true # to find each socket's process
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: mlcc-agent
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      initContainers:
        {{- if .Values.rdma.enabled }}
        - name: verbs-library
          image: {{ quote .Values.image }}
          command:
            - sh
            - -ec
            # By renaming, since running jobs have the old file mapped.
            - cd /library; cp /usr/lib/mlcc/verbs.so new; mv new verbs.so;
              echo /opt/mlcc-rdma/verbs.so >new; mv new preload
          securityContext:
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: library, mountPath: /library}
        {{- end }}
        {{- if not .Values.hostCertificates }}
        - name: enroll
          args: [enroll, /tls]
          {{- include "mlcc.sidecar" . | nindent 10 }}
          resources: {{ toJson .Values.agent.resources }}
          volumeMounts:
            - {name: tls, mountPath: /tls}
        {{- end }}
      containers:
        - name: agent
          image: {{ quote .Values.image }}
          args:
            - agent
            - --switch=mlcc-switch.{{ .Release.Namespace }}.svc:7411
            - --tls=/tls
            - --host=$(NODE)
            {{- range .Values.agent.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            # deploy/mlcc-agent.service says what each is for.
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYS_ADMIN, NET_RAW]
            appArmorProfile: {type: Unconfined} # the default one hides the node's processes
            seccompProfile: {type: RuntimeDefault}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /run/mlcc}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /run/mlcc, type: DirectoryOrCreate}
        {{- if .Values.rdma.enabled }}
        - name: library
          hostPath: {path: {{ quote .Values.rdma.folder }}, type: DirectoryOrCreate}
        {{- end }}
        - name: tls
          {{- with .Values.hostCertificates }}
          hostPath: {path: {{ quote . }}, type: Directory}
          {{- else }}
          emptyDir: {medium: Memory}
          {{- end }}
