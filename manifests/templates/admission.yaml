{{- /*
The scheduler fills in everything here but the Service. These objects name none of the fields that
it writes, so an upgrade keeps their content, and an uninstall removes them.
*/ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "gpusched.webhookMetadata" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "gpusched.webhookMetadata" . | nindent 2 }}
---
# No selector: only the leader may answer, and it publishes its own address.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
spec:
  ports:
    - name: admission
      port: 443
      targetPort: {{ .Values.admission.port }}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
    kubernetes.io/service-name: gpu-scheduler
    endpointslice.kubernetes.io/managed-by: gpusched.io
addressType: {{ .Values.admission.addressType }}
