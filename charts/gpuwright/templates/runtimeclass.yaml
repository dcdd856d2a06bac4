{{- with include "gpuwright.mutatingPolicyAPI" . }}
# k3s and RKE2 ship a RuntimeClass nvidia with no handler behind it, and their guides put it in every GPU pod.
# While the controller has marked that class, a pod that requests a GPU is admitted without it.
apiVersion: {{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpuwright-runtime-class
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: node.k8s.io/v1, kind: RuntimeClass}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: names-the-marked-class
      expression: >-
        object.spec.?runtimeClassName.orValue("") == "nvidia" &&
        params.metadata.?annotations[?"gpuwright.io/bypassed"].orValue("") == "true"
    # Any other pod counts on the handler for its GPU, and is better refused than run without one.
    - name: requests-a-gpu
      expression: >-
        has(object.spec.resourceClaims) || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        container.?resources.?limits.orValue({}).exists(name, name.startsWith("nvidia.com/")))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "remove", path: "/spec/runtimeClassName"}]'
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpuwright-runtime-class
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
spec:
  policyName: gpuwright-runtime-class
  paramRef: {name: nvidia, parameterNotFoundAction: Allow}
{{- end }}
