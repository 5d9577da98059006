# What bubblewrap needs of a worker, which stays unprivileged and without capabilities.
# The runtime's default seccomp profile forbids new namespaces, and its AppArmor profile forbids mounts.
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/securityContext/seccompProfile
  value: {type: Unconfined}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/securityContext/appArmorProfile
  value: {type: Unconfined}
# Linux mounts a new /proc only where the old one has no masked paths.
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/securityContext/procMount
  value: Unmasked
# Kubernetes unmasks it only for a pod in a user namespace of its own.
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/hostUsers
  value: false
