{{- if .Values.rdma.enabled }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- $api = print $api "beta1" }}
{{- end }}
{{- $plain := dig "plainResources" (list "nvidia.com/gpu" "amd.com/gpu") .Values.rdma }}
# Loads the verbs library into pods. A mount over /etc/ld.so.preload holds under sshd too, and keeps
# the image's LD_PRELOAD. But vGPU plugins enforce their limits by that file, so a container that
# may get one from elsewhere has the library added to LD_PRELOAD.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: mlcc-rdma
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded # webhooks run later, and may add a vGPU or a mount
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
  variables:
    - name: library
      expression: '"/opt/mlcc-rdma/verbs.so"'
    # For each container. HAMi also shares GPUs that are asked for by their plain name.
    - name: takesFile
      expression: >-
        object.spec.containers.map(c,
          !object.spec.?schedulerName.orValue("").startsWith("hami") &&
          !c.?volumeMounts.orValue([]).exists(m,
            m.name != "mlcc-library" && m.mountPath in ["/etc", "/etc/", "/etc/ld.so.preload"]) &&
          c.?resources.?limits.orValue({}).all(name,
            !name.contains("/") || name == "mlcc/advice" ||
            name in {{ concat .Values.rdma.resources $plain | toJson }}))
  # Values are maps, since an Object in a patch's list makes the API server of 1.34 panic.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/spec/volumes", value:
            object.spec.?volumes.orValue([]).filter(v, !(v.name in ["mlcc-library", "mlcc-sockets"])) + [
              {"name": dyn("mlcc-library"),
               "hostPath": dyn({"path": {{ toJson .Values.rdma.folder }}, "type": "Directory"})},
              {"name": dyn("mlcc-sockets"),
               "hostPath": dyn({"path": "/run/mlcc/rdma", "type": "DirectoryOrCreate"})}]}]
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c, JSONPatch{
            op: "add", path: "/spec/containers/" + string(i) + "/volumeMounts", value:
              c.?volumeMounts.orValue([]).filter(m, !(m.name in ["mlcc-library", "mlcc-sockets"])) + [
                {"name": dyn("mlcc-library"), "mountPath": dyn("/opt/mlcc-rdma"), "readOnly": dyn(true)},
                {"name": dyn("mlcc-sockets"), "mountPath": dyn("/run/mlcc/rdma"), "readOnly": dyn(true)}
              ] + (!variables.takesFile[i] ? [] : [
                {"name": dyn("mlcc-library"), "mountPath": dyn("/etc/ld.so.preload"),
                 "subPath": dyn("preload"), "readOnly": dyn(true)}])})
    # The kubelet expands $(LD_PRELOAD) to the container's own earlier value.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c,
            !variables.takesFile[i] && !c.?env.orValue([]).exists(e,
              e.name == "LD_PRELOAD" && e.?value.orValue("").contains(variables.library)),
            JSONPatch{op: "add", path: "/spec/containers/" + string(i) + "/env", value:
              c.?env.orValue([]) + [{"name": "LD_PRELOAD", "value":
                (c.?env.orValue([]).exists(e, e.name == "LD_PRELOAD") ? "$(LD_PRELOAD):" : "") +
                variables.library}]})
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: mlcc-rdma
spec:
  policyName: mlcc-rdma
{{- end }}
