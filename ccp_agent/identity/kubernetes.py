"""The pods of this node, as the API server lists them to an agent that runs in one.

It is one request, made with the standard library. A client library would add 11 MB (lightkube) to
44 MB (the official one) to every agent, and both refuse the certificates of older EKS clusters.
"""

import asyncio
import json
import math
import os
import ssl
import time
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from mlcc.model import job_of_pod

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
POD_LOGS = Path("/var/log/pods")
"""The kubelet has a folder there for each pod, as NAMESPACE_NAME_UID."""

WEIGHT_LABEL = "mlcc/weight"
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")

FRESH_S, MIN_PAUSE_S, TIMEOUT_S = 30.0, 0.5, 5.0
"""The list is read again for a pod that is new, or whose labels are older than the first."""


class Pod(NamedTuple):
    namespace: str
    name: str
    job: str = ""
    weight: str = ""
    gpus: int = 0
    priority_class: str = ""


def read_pod(item: dict[str, Any]) -> Pod:
    metadata, spec = item["metadata"], item["spec"]
    labels = metadata.get("labels", {})
    limits = [container.get("resources", {}).get("limits", {}) for container in spec["containers"]]
    counts = [each.get(resource, "") for each in limits for resource in GPU_RESOURCES]
    return Pod(
        metadata["namespace"],
        metadata["name"],
        job_of_pod(metadata),
        labels.get(WEIGHT_LABEL, ""),
        sum(int(count) for count in counts if count.isdecimal()),
        spec.get("priorityClassName", ""),
    )


class Pods:
    def __init__(self, node: str) -> None:
        self.has_api = "KUBERNETES_SERVICE_HOST" in os.environ and (ACCOUNT / "token").exists()
        self.are_here = self.has_api or POD_LOGS.exists()
        self.problem = ""
        self._node = node
        self._pods: dict[str, Pod] = {}
        self._unlisted: set[str] = set()  # as static pods are
        self._read_at = -math.inf

    def find(self, uid: str) -> Pod | None:
        """Without the API, a pod has no labels."""
        if self.has_api:
            return self._pods.get(uid)
        for folder in POD_LOGS.glob(f"*_*_{uid}"):
            namespace, name, *_ = folder.name.split("_")
            return Pod(namespace, name)
        return None

    def is_stale(self, uid: str) -> bool:
        is_known = uid in self._pods or uid in self._unlisted
        return self.has_api and (not is_known or time.monotonic() - self._read_at > FRESH_S)

    async def refresh(self, wanted: set[str]) -> None:
        await asyncio.sleep(self._read_at + MIN_PAUSE_S - time.monotonic())
        self.problem = await asyncio.to_thread(self.read)
        self._unlisted = set() if self.problem else (self._unlisted | wanted) - self._pods.keys()

    def read(self) -> str:
        """Returns the problem, if there is one. The pods that were known stay so."""
        try:
            self._pods = {item["metadata"]["uid"]: read_pod(item) for item in self._list()}
        except (OSError, HTTPException, ValueError) as error:
            return f"jobs in new pods are not found, since listing the pods fails: {error}"
        finally:
            self._read_at = time.monotonic()
        return ""

    def _list(self) -> Any:
        query = urlencode({"fieldSelector": f"spec.nodeName={self._node}", "resourceVersion": 0})
        token = (ACCOUNT / "token").read_text()  # it is rotated
        # Not Python's default context, which from 3.13 on refuses a certificate that has no key
        # identifiers, as those of older EKS clusters. The chain and the name are still verified.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # ca.crt may be an intermediate
        context.load_verify_locations(ACCOUNT / "ca.crt")
        server = HTTPSConnection(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)),
            timeout=TIMEOUT_S,
            context=context,
        )
        with closing(server):
            server.request(
                "GET", f"/api/v1/pods?{query}", headers={"Authorization": f"Bearer {token}"}
            )
            if (answer := server.getresponse()).status != 200:
                raise ValueError(f"the API server says {answer.status} {answer.reason}")
            return json.load(answer)["items"]
