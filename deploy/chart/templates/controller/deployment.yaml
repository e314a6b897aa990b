{{- if include "keyturn.hasController" . }}
{{- $controller := .Values.controller }}
{{- $this := list . "controller" }}
{{- $name := include "keyturn.name" . }}
{{- $files := dict "keyturn.toml" .Values.config "vault-ca.crt" .Values.vault.caCert }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "keyturn.metadata" $this | nindent 2 }}
data: {{ toJson $files }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "keyturn.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "keyturn.selector" $this | nindent 6 }}
  template:
    {{- /* Rights count too: a watch that is open goes on after its right is gone. */}}
    {{- $settings := list $files (.Values.generate.enabled | ternary .Values.policies dict) .Values.reload }}
    {{- $checksum := dict "checksum/settings" (toJson $settings | sha256sum) }}
    metadata: {{- include "keyturn.podMetadata" (append $this $checksum) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-controller
      {{- include "keyturn.podSpec" . | nindent 6 }}
      {{- include "keyturn.spread" $this | nindent 6 }}
      containers:
        - name: controller
          {{- include "keyturn.container" . | nindent 10 }}
          command: [keyturn, controller]
          args:
            - --leader-elect
            - --lease-name={{ $name }}-controller
            - --listen=:9090
            {{- with .Values.scope.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.scope.ignore }}
            - --namespaces-to-ignore={{ join "," . }}
            {{- end }}
            {{- range $key, $value := .Values.scope.labels }}
            - {{ printf "--namespace-selector=%s=%s" $key $value | include "keyturn.literal" }}
            {{- end }}
            {{- if not .Values.reload.enabled }}
            - --no-reload
            {{- else }}
            {{- if not .Values.reload.observe }}
            - --no-observe
            {{- end }}
            {{- if .Values.reload.evict }}
            - --evict
            {{- end }}
            {{- if not .Values.reload.argoRollouts }}
            - --no-argo-rollouts
            {{- end }}
            {{- end }}
            {{- if .Values.sync.enabled }}
            - {{ print "--vault-audience=" .Values.sync.audience | include "keyturn.literal" }}
            {{- else }}
            - --no-secret-sync
            {{- end }}
            {{- if .Values.argocd.enabled }}
            - --argocd-namespace={{ .Values.argocd.namespace }}
            {{- range .Values.argocd.applicationNamespaces }}
            - --argocd-application-namespace={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.generate.enabled }}
            - --policy=/etc/keyturn/policies
            {{- end }}
            {{- range $controller.args }}
            - {{ include "keyturn.literal" . }}
            {{- end }}
          env:
            - {name: HOME, value: /tmp}
            - {name: KEYTURN_CONFIG, value: /etc/keyturn/config/keyturn.toml}
            {{- with .Values.vault }}
            {{- $variables := dict "VAULT_ADDR" .address "VAULT_NAMESPACE" .namespace "AVP_K8S_ROLE" .role "AVP_K8S_MOUNT_PATH" .authPath }}
            {{- if .role }}{{ $_ := set $variables "AVP_AUTH_TYPE" "k8s" }}{{ end }}
            {{- if .caCert }}{{ $_ := set $variables "VAULT_CACERT" "/etc/keyturn/config/vault-ca.crt" }}{{ end }}
            {{- range $variable, $value := $variables }}
            {{- if $value }}
            - {name: {{ $variable }}, value: {{ include "keyturn.literal" $value }}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range .Values.pods.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $controller.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          {{- include "keyturn.probes" . | nindent 10 }}
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/keyturn/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.generate.enabled }}
            - {name: policies, mountPath: /etc/keyturn/policies, readOnly: true}
            {{- end }}
            {{- range $controller.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-controller}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if .Values.generate.enabled }}
        - {name: policies, configMap: {name: {{ $name }}-policies}}
        {{- end }}
        {{- range $controller.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
