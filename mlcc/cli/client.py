"""How the operator's commands reach the switch."""

import json
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from mlcc.model import UserError, printable
from mlcc.rpc import Credentials, open_channel, switch_pb2, switch_pb2_grpc

FORMAT_VERSION = 1
ANSWER_S = 5.0

_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.PERMISSION_DENIED)


async def call(
    addresses: Sequence[str],
    tls: Credentials | None,
    method: str,
    request: Message,
    timeout_s: float = ANSWER_S,
) -> Any:
    """The answer of the first switch that gives one, which is the one that agents choose."""
    failures = []
    for address in addresses:
        async with open_channel(address, tls) as channel:
            stub = switch_pb2_grpc.SwitchStub(channel)  # type: ignore[no-untyped-call]
            try:
                return await getattr(stub, method)(request, timeout=timeout_s)
            except grpc.aio.AioRpcError as error:
                if error.code() in _REFUSALS:
                    raise UserError(printable(error.details() or "")) from None
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    raise UserError(f"the switch at {address} is too old for this") from None
                failures.append(f"{address} ({(error.details() or '').rpartition(': ')[2]})")
    raise UserError(f"no switch answers at {' or '.join(failures)}; see --switch and --tls")


async def fetch(addresses: Sequence[str], tls: Credentials | None = None) -> switch_pb2.Status:
    status: switch_pb2.Status = await call(addresses, tls, "GetStatus", switch_pb2.StatusRequest())
    return status


def print_json(message: Message, **extra: object) -> None:
    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    print(json.dumps({"version": FORMAT_VERSION, **fields, **extra}), flush=True)


def analysis(name: str) -> Any:
    """A function of the simulator, which is slow to import and lies in a layer above this one."""
    return metadata.entry_points(group="mlcc.analysis")[name].load()
