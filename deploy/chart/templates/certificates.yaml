{{- if not .Values.hostCertificates }}
{{- $authority := genCA "MLCC authority" 3650 }}
{{- $names := dict "switch" "mlcc-switch" "agent" "any-host.mlcc.invalid" "operator" "operator.mlcc.invalid" }}
{{- range $role, $name := $names }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (print "mlcc-" $role) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: mlcc-{{ $role }}
data:
  {{- if $kept }}
  {{- toYaml $kept.data | nindent 2 }}
  {{- else }}
  {{- $own := genSignedCert "MLCC member" nil (list $name) 3650 $authority }}
  ca.pem: {{ b64enc $authority.Cert }}
  cert.pem: {{ b64enc $own.Cert }}
  key.pem: {{ b64enc $own.Key }}
  {{- end }}
{{- end }}
{{- end }}
