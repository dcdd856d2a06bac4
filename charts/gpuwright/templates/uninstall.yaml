{{- /* Made only while `helm uninstall` runs, so these rights do not exist otherwise. */ -}}
{{- define "gpuwright.hook" -}}
name: gpuwright-uninstall
labels: {{- include "gpuwright.labels" "uninstall" | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwright.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpuwright.hook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpuwright.io], resources: [gpunodes], verbs: [list, patch, delete]}
  - {apiGroups: [gpuwright.io], resources: [gpunodes/status], verbs: [patch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], resourceNames: [nvidia], verbs: [get, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [gpu.nvidia.com, mig.nvidia.com], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwright.hook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, delete]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [gpuwright-controller], verbs: [get, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuwright], verbs: [delete]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "gpuwright.hook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: gpuwright-uninstall}
subjects:
  - {kind: ServiceAccount, name: gpuwright-uninstall, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuwright.hook" 2 | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 270
  template:
    metadata:
      labels: {{- include "gpuwright.labels" "uninstall" | nindent 8 }}
    spec:
      serviceAccountName: gpuwright-uninstall
      {{- include "gpuwright.pod" (list $ "controller") | nindent 6 }}
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: uninstall
          {{- include "gpuwright.container" (list $ "controller") | nindent 10 }}
          args: [uninstall, -log-level=warn]
          env: {{- include "gpuwright.env" $ | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
