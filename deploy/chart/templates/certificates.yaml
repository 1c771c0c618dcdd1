{{- if not .Values.hostCertificates }}
# The switch's pod fills this when it first starts, so the chart renders the same each time.
apiVersion: v1
kind: Secret
metadata:
  name: mlcc-authority
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mlcc-authority
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [mlcc-authority], verbs: [get, update]}
---
{{ include "mlcc.binding" (list . "Role" "mlcc-authority" "mlcc-switch") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mlcc-signer
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [mlcc.invalid/host]
    verbs: [approve, sign]
---
{{ include "mlcc.binding" (list . "ClusterRole" "mlcc-signer" "mlcc-switch") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mlcc-enroll
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, watch]
---
{{ include "mlcc.binding" (list . "ClusterRole" "mlcc-enroll" "mlcc-agent") }}
{{- end }}
