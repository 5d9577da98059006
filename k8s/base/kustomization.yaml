apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayjob.yaml, network-policy.yaml]
configMapGenerator:
  - name: evalray-job
    files: [job.yaml]
    options: {disableNameSuffixHash: true}
