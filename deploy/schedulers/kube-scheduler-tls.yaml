# For kube-scheduler's --config, and a switch with --tls. See docs/placement.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf # kubeadm's; with --config, --kubeconfig is ignored
percentageOfNodesToScore: 100 # or the advised ones might not be among those scored
extenders:
  - urlPrefix: https://127.0.0.1:7412/kubernetes # as in `mlcc switch --advice`
    enableHTTPS: true
    tlsConfig: # the folder `scheduler` of `mlcc certs`
      serverName: mlcc-switch
      caFile: /etc/mlcc/scheduler/ca.pem
      certFile: /etc/mlcc/scheduler/cert.pem
      keyFile: /etc/mlcc/scheduler/key.pem
    prioritizeVerb: prioritize
    managedResources: # the switch is asked only about pods that name this
      - {name: mlcc/advice, ignoredByScheduler: true}
    weight: 100
    nodeCacheCapable: true
    httpTimeout: 180ms
    ignorable: true
