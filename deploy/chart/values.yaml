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
  flags: [--max-weight=4] # add --observe to change no socket
  topology: "" # the text of a topology file, as with --set-file
  etcd: "" # like etcd-0:2379,etcd-1:2379. Several switches then divide the cluster by its topology
  etcdSecret: "" # with etcd's ca.pem, cert.pem and key.pem, if it needs them
  replicas: 3 # with etcd. Leave the claim empty then, since each would need its own
  claim: "" # a PersistentVolumeClaim, to keep pauses and savings when the pod moves
  nodeSelector: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}

# Loads the verbs library into pods that have the label mlcc/rdma=true, or that ask for one of these
# resources and lack mlcc/rdma=false. docs/rdma.md says what that needs.
rdma:
  enabled: false
  resources: [] # like [rdma/hca_shared_devices_a]
  folder: /var/lib/mlcc-rdma # on each node, where programs may be run from

# The chart makes its own certificates, of which all agents share one. To give each node its own,
# make them with `mlcc certs`, put the switch's and the operator's in the secrets mlcc-switch and
# mlcc-operator, and name the folder where each node has its own.
hostCertificates: ""
