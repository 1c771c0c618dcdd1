# For kube-scheduler's --config, beside a switch without TLS. See docs/placement.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf # kubeadm's; with --config, --kubeconfig is ignored
percentageOfNodesToScore: 100 # or the advised ones might not be among those scored
extenders:
  - urlPrefix: http://127.0.0.1:7412/kubernetes # as in `mlcc switch --advice`
    prioritizeVerb: prioritize
    managedResources: # the switch is asked only about pods that name this
      - {name: mlcc/advice, ignoredByScheduler: true}
    weight: 100
    nodeCacheCapable: true
    httpTimeout: 180ms
    ignorable: true
