apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "gpusched.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.hostNetwork }}
  # A new pod needs the host ports of an old one if there are only as many nodes as replicas.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "gpusched.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- /* The chart's labels take precedence over podLabels, because selectors depend on them. */}}
        {{- merge (include "gpusched.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # The scheduler reads its configuration once, so a change must replace the pods.
        gpusched.io/config-checksum: {{ include "gpusched.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: gpu-scheduler
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.dnsPolicy | default (and .Values.hostNetwork "ClusterFirstWithHostNet") }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $defaults := dict "labelSelector" (dict "matchLabels" (include "gpusched.selector" $ | fromYaml)) }}
        {{- range . }}
        {{- list (ternary . (merge (dict) . $defaults) (hasKey . "labelSelector")) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "gpusched.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scheduler
          image: {{ include "gpusched.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config=/etc/gpu-scheduler/config.yaml
            - --leader-elect
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            {{- /* YAML reads an unquoted Off as false. */}}
            - --device-guard={{ .Values.deviceGuard | default "Off" }}
            - --admission-service={{ .Release.Namespace }}/gpu-scheduler
            - --admission-address=$(POD_IP)
            - --admission-port={{ .Values.admission.port }}
            {{- if or .Values.securePort .Values.hostNetwork }}
            - --secure-port={{ include "gpusched.securePort" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: https
              containerPort: {{ include "gpusched.securePort" . }}
            - name: admission
              containerPort: {{ .Values.admission.port }}
          # The port opens only once the API server has answered.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          # Readiness depends neither on leadership nor on the webhooks, so that a rollout always completes.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/gpu-scheduler
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: gpu-scheduler
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpusched.selector" . | nindent 6 }}
