{{- /*
Other projects install a CRD of the same name, and deleting it deletes every PodGroup.

With podGroupCRD=auto it is a hook, rendered only if the CRD is absent. A hook is not part of the release,
so no later upgrade, rollback or uninstall changes it, even after another project has replaced it.
Without a connection to the cluster, every lookup is empty. The lookup of kube-system detects that case.
*/ -}}
{{- $crd := .Files.Get "generated/podgroups.yaml" | fromYaml }}
{{- $setting := toString .Values.podGroupCRD }}
{{- $annotations := dict }}
{{- if eq $setting "true" }}
{{- $_ := set $annotations "helm.sh/resource-policy" "keep" }}
{{- $_ = set $annotations "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- else if and (ne $setting "false") (lookup "v1" "Namespace" "" "kube-system") }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $annotations "helm.sh/hook" "pre-install,pre-upgrade" }}
{{- end }}
{{- end }}
{{- if $annotations }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
{{- toYaml $crd }}
{{- end }}
