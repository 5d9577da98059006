apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: evalray
spec: {} # kustomization.yaml fills it in.
