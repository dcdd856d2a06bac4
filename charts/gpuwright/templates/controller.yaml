{{- $terms := list }}
{{- range $key, $value := include "gpuwright.nodeSelector" .Values.agent | fromJson }}
{{- $terms = append $terms (printf "%s=%s" $key $value) }}
{{- end }}
{{- range $key, $value := include "gpuwright.virtualNodes" . | fromYaml }}
{{- $terms = append $terms (printf "%s!=%s" $key $value) }}
{{- end }}
{{- $replicas := .Values.controller.replicas | default 1 | int -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuwright-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuwright.labels" "controller" | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  annotations:
    gpuwright.io/storage-format: {{ include "gpuwright.storageFormat" $ | quote }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "gpuwright.labels" "controller" | nindent 6 }}
  template:
    metadata: {{- include "gpuwright.podMetadata" (list $ "controller") | nindent 6 }}
    spec:
      serviceAccountName: gpuwright-controller
      {{- include "gpuwright.pod" (list $ "controller") | nindent 6 }}
      {{- with .Values.controller.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- if gt $replicas 1 }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "gpuwright.labels" "controller" | nindent 20 }}
        {{- end }}
      {{- end }}
      {{- /* A controller that is stopped works for up to 30 s more, until the next is ready. */}}
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "gpuwright.container" (list $ "controller") | nindent 10 }}
          readinessProbe: {{ include "gpuwright.readinessProbe" $ }}
          ports:
            - {name: metrics, containerPort: 8080}
          args:
            - controller
            - -log-level={{ .Values.logLevel }}
            - {{ printf "-node-selector=%s" (join "," $terms) | quote }}
            - {{ printf "-driver-image=%s" .Values.driverImage | quote }}
            - -max-unavailable={{ int .Values.maintenance.maxUnavailable }}
            {{- if include "gpuwright.mutatingPolicyAPI" . }}
            - -bypass-runtime-class
            {{- end }}
            {{- with .Values.repair }}
            - -max-failing-nodes={{ int .maxFailingNodes }}
            - -max-failing-percent={{ int .maxFailingPercent }}
            {{- end }}
          env:
            {{- include "gpuwright.env" $ | nindent 12 }}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- /* The heap is nearly all cache, which Go's default would let garbage double. */}}
            - {name: GOGC, value: "40"}
            {{- /* Without a limit, the field would give the node's whole memory. */}}
            {{- if dig "resources" "limits" "memory" "" .Values.controller }}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- /* A budget for a single pod would only block the drain of its node. */}}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuwright-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwright.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuwright.labels" "controller" | nindent 6 }}
{{- end }}
