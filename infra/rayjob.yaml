# One run of `tunery tune` under KubeRay 1.6 or later. See docs/deploying.md.
# End it with `kubectl delete rayjob tunery`: `kubectl delete -f` would delete the volume, and the store with it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tunery-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tunery
spec:
  # With no entrypoint resources the driver runs on the head, which has the volume.
  entrypoint: tunery tune resnet50 --address auto --no-prefect --store /data/tunery-store --out /data/tunery-releases
  # Each retry gets a new cluster, and resumes from the store.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay puts a random token in a Secret, and hands it to the head, the workers and the submitter.
    authOptions:
      mode: token
    headGroupSpec:
      # Nothing is timed on the head, even if its host has GPUs.
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
        object-store-memory: "536870912"
      template:
        spec:
          # KubeRay replaces the image's init. With this, the pod's own first process reaps orphans.
          shareProcessNamespace: true
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: head
              image: &image tunery:rocm
              # KubeRay runs `ray start` itself. The image's home folder has the file that stops its metadata requests.
              env: &environment
                - {name: HOME, value: /home/tunery}
                - {name: DO_NOT_TRACK, value: "1"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "nowhere:"}
                - {name: RAY_ENABLE_UV_RUN_RUNTIME_ENV, value: "0"}
                - {name: RAY_worker_niceness, value: "0"}
                # Results then name the node, and not the pod.
                - {name: TUNERY_HOST, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              resources:
                limits:
                  cpu: "2"
                  memory: 8Gi
              volumeMounts:
                - name: data
                  mountPath: /data
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: tunery-data
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        # KubeRay takes the number of GPUs from the limits. Ray would start an idle process for each CPU it is told of.
        rayStartParams:
          num-cpus: "1"
          object-store-memory: "536870912"
        template:
          spec:
            shareProcessNamespace: true
            automountServiceAccountToken: false
            securityContext:
              runAsNonRoot: true
              # The groups that own /dev/kfd and /dev/dri on AMD hosts. 44 is Ubuntu's `video`; add your `render`.
              supplementalGroups: [44]
              seccompProfile:
                type: RuntimeDefault
            tolerations:
              - key: amd.com/gpu
                operator: Exists
                effect: NoSchedule
            containers:
              - name: worker
                image: *image
                env: *environment
                securityContext: *unprivileged
                resources:
                  limits:
                    amd.com/gpu: 1
                    cpu: "8"
                    memory: 32Gi
