# A second group, which grows from zero when a task or an evaluator asks for a GPU.
# It starts as a copy of the first, so list this component last.
- {op: copy, from: /spec/rayClusterSpec/workerGroupSpecs/0, path: /spec/rayClusterSpec/workerGroupSpecs/-}
- {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/1/groupName, value: gpu}
- {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/1/replicas, value: 0}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/containers/0/resources
  value:
    requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/tolerations/-
  value: {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
