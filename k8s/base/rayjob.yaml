# `evalray k8s` starts from this file too.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: evalray
spec:
  entrypoint: python -m evalray run job.yaml --out s3://BUCKET/runs/first
  # The submitter uploads /job, the ConfigMap, as the job's working folder.
  # A retry that follows exit 2 or 3 under the same id calls no model. Change the id to run again.
  runtimeEnvYAML: |
    working_dir: /job
    env_vars:
      EVALRAY_SUBMISSION_ID: "1"
  # Each retry gets a new cluster and the same --out, and so resumes.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/part-of: evalray, evalray/cluster: evalray}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: evalray
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
      volumes:
        - name: job
          configMap: {name: evalray-job}
  rayClusterSpec:
    rayVersion: 2.61.0
    # The operator makes the token, and gives it to every pod.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      # The head runs the driver, and no case.
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: evalray, evalray/cluster: evalray}
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: evalray
              envFrom:
                - secretRef: {name: evalray-keys}
              resources:
                requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 10Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: evalray, evalray/cluster: evalray}
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            tolerations: []
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              runAsGroup: 1000
              seccompProfile: {type: RuntimeDefault}
            containers:
              - name: ray
                image: evalray
                envFrom:
                  - secretRef: {name: evalray-keys}
                resources:
                  requests: {cpu: "2", memory: 4Gi}
                  limits: {cpu: "2", memory: 4Gi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
