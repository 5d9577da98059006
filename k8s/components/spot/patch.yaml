# Workers prefer spot nodes, by the labels of GKE, EKS, Karpenter and AKS.
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/affinity
  value:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
        - weight: 100
          preference:
            matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
        - weight: 100
          preference:
            matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
        - weight: 100
          preference:
            matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/-
  value: {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/-
  value: {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
# The head stays off them: losing it costs a whole attempt.
- op: add
  path: /spec/rayClusterSpec/headGroupSpec/template/spec/affinity
  value:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
              - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
              - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
              - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
