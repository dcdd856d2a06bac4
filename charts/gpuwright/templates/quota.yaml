# GKE admits the critical priority classes only where a quota names them. Elsewhere this does nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuwright-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwright.labels" "agent" | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
