{{- range list "agent" "controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuwright-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpuwright.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuwright-{{ . }}
  labels: {{- include "gpuwright.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuwright-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: gpuwright-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwright-agent
  labels: {{- include "gpuwright.labels" "agent" | nindent 4 }}
rules:
  - {apiGroups: [gpuwright.io], resources: [gpunodes], verbs: [list, watch]}
  # The admission policy narrows this to the report of the agent's own node.
  - {apiGroups: [gpuwright.io], resources: [gpunodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwright-controller
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [gpuwright.io], resources: [gpunodes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [gpuwright.io], resources: [gpupolicies], verbs: [list, watch]}
  - {apiGroups: [gpuwright.io], resources: [gpunodes/status, gpupolicies/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuwright-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Leader election.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuwright], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuwright-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuwright-controller}
subjects:
  - {kind: ServiceAccount, name: gpuwright-controller, namespace: {{ .Release.Namespace | quote }}}
