"""How the operator's commands reach the switch."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from mlcc.client.merging import merge_savings, merge_statuses, merge_whys
from mlcc.model import UserError, printable
from mlcc.rpc import Credentials, open_channel, referrals, switch_pb2, switch_pb2_grpc

FORMAT_VERSION = 1
ANSWER_S = 15.0
"""The status of 10,000 hosts takes several seconds."""

_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
)


class Refusal(UserError):
    others: Sequence[str] = ()
    """Switches that might answer otherwise."""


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
                    refusal = Refusal(printable(error.details() or ""))
                    refusal.others = referrals(error.trailing_metadata())
                    raise refusal from None
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    raise UserError(f"the switch at {address} is too old for this") from None
                failures.append(f"{address} ({(error.details() or '').rpartition(': ')[2]})")
    raise UserError(f"no switch answers at {' or '.join(failures)}; see --switch and --tls")


async def fetch(addresses: Sequence[str], tls: Credentials | None = None) -> switch_pb2.Status:
    """Of the whole cluster, however many switches share it."""
    statuses, failures = await _call_all(addresses, tls, "GetStatus", switch_pb2.StatusRequest())
    status = merge_statuses(statuses)
    status.warnings.extend(f"some hosts are not shown, since {failure}" for failure in failures)
    return status


async def fetch_savings(
    addresses: Sequence[str], tls: Credentials | None, since: float, timeout_s: float
) -> tuple[switch_pb2.Savings, list[str]]:
    """Also why any switch's part is missing."""
    request = switch_pb2.SavingsRequest(since=since)
    parts, failures = await _call_all(addresses, tls, "GetSavings", request, timeout_s)
    return merge_savings(parts), failures


async def fetch_why(
    addresses: Sequence[str], tls: Credentials | None, request: switch_pb2.WhyRequest
) -> switch_pb2.Why:
    parts, failures = await _call_all(addresses, tls, "GetWhy", request)
    why = merge_whys(parts)
    why.warnings.extend(f"some jobs are not shown, since {failure}" for failure in failures)
    return why


async def _call_all(
    addresses: Sequence[str],
    tls: Credentials | None,
    method: str,
    request: Message,
    timeout_s: float = ANSWER_S,
) -> tuple[list[Any], list[str]]:
    answers, failures = [await call(addresses, tls, method, request, timeout_s)], []

    async def ask(address: str) -> None:
        try:
            answers.append(await call([address], tls, method, request, timeout_s))
        except UserError as error:
            failures.append(str(error))

    await asyncio.gather(*map(ask, answers[0].switches))
    return answers, failures


def print_json(message: Message, **extra: object) -> None:
    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    print(json.dumps({"version": FORMAT_VERSION, **fields, **extra}), flush=True)
