"""Prints a testbed switch's evidence and its findings, as one line of JSON twice a second."""

import json
import time

import grpc
from google.protobuf.json_format import MessageToDict

from mlcc.rpc import switch_pb2, switch_pb2_grpc
from mlcc_lab.testbed import SWITCH

if __name__ == "__main__":
    channel = grpc.insecure_channel(SWITCH, [("grpc.enable_http_proxy", 0)])
    stub = switch_pb2_grpc.SwitchStub(channel)  # type: ignore[no-untyped-call]
    while True:
        evidence = stub.GetEvidence(switch_pb2.EvidenceRequest(all=True))
        why = stub.GetWhy(switch_pb2.WhyRequest())
        line = {"evidence": MessageToDict(evidence), "why": MessageToDict(why)}
        print(json.dumps(line), flush=True)
        time.sleep(0.5)
