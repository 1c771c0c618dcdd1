{{- if .Values.rdma.enabled }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- $api = print $api "beta1" }}
{{- end }}
# Loads the verbs library into pods by ld.so.preload, which unlike a variable also holds under sshd.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: mlcc-rdma
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: uses-rdma
      expression: >-
        object.metadata.?labels["mlcc/rdma"].orValue("") == "true" ||
        object.metadata.?labels["mlcc/rdma"].orValue("") != "false" &&
        object.spec.containers.exists(c, c.?resources.?limits.orValue({}).exists(
          name, name in {{ toJson .Values.rdma.resources }}))
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{
            volumes: [
              Object.spec.volumes{name: "mlcc-library", hostPath: Object.spec.volumes.hostPath{
                path: {{ toJson .Values.rdma.folder }}, type: "Directory"}},
              Object.spec.volumes{name: "mlcc-sockets", hostPath: Object.spec.volumes.hostPath{
                path: "/run/mlcc/rdma", type: "DirectoryOrCreate"}}],
            containers: object.spec.containers.map(c, Object.spec.containers{
              name: c.name,
              volumeMounts: [
                Object.spec.containers.volumeMounts{
                  name: "mlcc-library", mountPath: "/opt/mlcc-rdma", readOnly: true},
                Object.spec.containers.volumeMounts{
                  name: "mlcc-library", mountPath: "/etc/ld.so.preload", subPath: "preload", readOnly: true},
                Object.spec.containers.volumeMounts{
                  name: "mlcc-sockets", mountPath: "/run/mlcc/rdma", readOnly: true}]})}}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: mlcc-rdma
spec:
  policyName: mlcc-rdma
{{- end }}
