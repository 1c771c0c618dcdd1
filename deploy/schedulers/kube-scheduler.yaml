# For kube-scheduler's --config. Pods with the label mlcc/hosts prefer the nodes that MLCC advises.
# See docs/placement.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100 # or the advised ones might not be among those scored
extenders:
  - urlPrefix: http://127.0.0.1:7412/kubernetes # as in `mlcc switch --advice`
    prioritizeVerb: prioritize
    weight: 100
    nodeCacheCapable: true
    httpTimeout: 180ms
    ignorable: true
