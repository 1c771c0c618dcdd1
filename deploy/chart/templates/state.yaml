{{- if not .Values.switch.claim }}
# The switch's pod keeps its pauses, weights and savings in ConfigMaps named mlcc-state-*.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mlcc-state
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [get]} # to see that the pod before it has ended
---
{{ include "mlcc.binding" (list . "Role" "mlcc-state" "mlcc-switch") }}
{{- end }}
