{{/* Takes the root, a role's kind and name, and the service account that gets the role. */}}
{{- define "mlcc.binding" -}}
{{- $root := index . 0 }}{{ $kind := index . 1 }}{{ $role := index . 2 }}{{ $account := index . 3 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{/* What the containers that run switch_emulator/sidecars have in common. */}}
{{- define "mlcc.sidecar" -}}
image: {{ quote .Values.image }}
command: [/opt/mlcc/bin/python, -IBm, switch_emulator.sidecars]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root, and the volume that the sidecar fills before the switch starts. */}}
{{- define "mlcc.switchSidecar" -}}
{{- $root := index . 0 }}{{ $volume := index . 1 -}}
{{ include "mlcc.sidecar" $root }}
restartPolicy: Always
startupProbe:
  exec: {command: [test, -e, /{{ $volume }}/ready]}
  periodSeconds: 1
  failureThreshold: 600
resources: {{ toJson $root.Values.switch.sidecarResources }}
volumeMounts:
  - {name: {{ $volume }}, mountPath: /{{ $volume }}}
  - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}
