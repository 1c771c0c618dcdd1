# `make image` builds it. Load it on every node, or push it to your registry and name it here.
image: mlcc:0.1.0
imagePullSecrets: []

agent:
  flags: [] # like [--interfaces=eth1]
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  resources:
    requests: {cpu: 200m, memory: 128Mi}

switch:
  flags: [] # like [--observe], to change no socket
  advice: false # serve placement advice on port 7412 of the service mlcc-switch
  topology: "" # the text of a topology file, as with --set-file
  etcd: "" # like etcd-0:2379,etcd-1:2379. Several switches then divide the cluster by its topology
  etcdSecret: "" # with etcd's ca.pem, cert.pem and key.pem, if it needs them; it is mounted at /etcd
  replicas: 3 # with etcd. Leave the claim empty then, since each would need its own
  claim: "" # a PersistentVolumeClaim, to keep pauses and savings there and not in ConfigMaps
  nodeSelector: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  sidecarResources:
    requests: {cpu: 10m, memory: 64Mi}

# Loads the verbs library into pods that have the label mlcc/rdma=true, or that ask for one of these
# resources and lack mlcc/rdma=false. docs/rdma.md says what that needs.
rdma:
  enabled: false
  resources: [] # like [rdma/hca_shared_devices_a]
  # Resources whose device plugins mount no /etc/ld.so.preload. A container that asks for any but
  # these and those above, as for a vGPU, gets the library by LD_PRELOAD.
  plainResources: [nvidia.com/gpu, amd.com/gpu]
  folder: /var/lib/mlcc-rdma # on each node, where programs may be run from

# The switch's pod makes an authority, and signs a certificate for each node. To keep the authority
# off the cluster, use `mlcc certs`: put the switch's and the operator's folders in the secrets
# mlcc-switch and mlcc-operator, and name the folder where each node has its own.
hostCertificates: ""
