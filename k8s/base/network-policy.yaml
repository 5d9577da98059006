# Whoever reaches Ray's ports can run code, and its traffic is not encrypted.
# Egress is open, since models and storage can be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evalray
spec:
  podSelector:
    matchLabels: {evalray/cluster: evalray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {evalray/cluster: evalray}
    # The operator asks the dashboard how the job is doing.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
    # Prometheus scrapes each node.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 8080
