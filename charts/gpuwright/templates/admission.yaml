# All agents share one service account, so RBAC cannot tell them apart. A pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuwright-agent
  labels: {{- include "gpuwright.labels" "agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [gpuwright.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [gpunodes/status]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpuwright-agent"
  validations:
    - expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
      message: an agent may write only the GPUNode of the node that it runs on
      reason: Forbidden
    - expression: >-
        object.?status.?conditions == oldObject.?status.?conditions &&
        object.?status.?explanations == oldObject.?status.?explanations &&
        object.?status.?summary == oldObject.?status.?summary &&
        object.?status.?readyBootID == oldObject.?status.?readyBootID &&
        object.?status.?announcedIncident == oldObject.?status.?announcedIncident &&
        object.?status.?pauseGranted == oldObject.?status.?pauseGranted &&
        object.?status.?halts == oldObject.?status.?halts &&
        object.?status.?deferrals == oldObject.?status.?deferrals &&
        object.?status.?observedGeneration == oldObject.?status.?observedGeneration
      message: only the controller may write conditions, explanations, summary, readyBootID, announcedIncident, pauseGranted, halts, deferrals and observedGeneration
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuwright-agent-slices
  labels: {{- include "gpuwright.labels" "agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpuwright-agent"
  variables:
    # A slice's node, driver and pool cannot change.
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [variables.spec.?nodeName.orValue("")] &&
        variables.spec.pool.name == variables.spec.nodeName && variables.spec.driver == "gpu.nvidia.com"
      message: an agent may write only the GPU slices of the node that it runs on
      reason: Forbidden
{{- range list "gpuwright-agent" "gpuwright-agent-slices" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- include "gpuwright.labels" "agent" | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
