"""The paths that a real switch gives jobs which start together."""

from collections import Counter
from itertools import cycle, islice

import pytest
import tomli_w
from switches import Host, on_the_loop, running_switch, until

from mlcc.rpc import switch_pb2


@pytest.mark.parametrize(("paths", "filled"), [(2, 1), (2, 2), (4, 2), (4, 4)])
@on_the_loop
async def test_jobs_load_all_paths_alike_however_many_sockets_each_has(tmp_path, paths, filled):
    names = {rack: [f"{rack}{n}" for n in range(paths)] for rack in "ab"}
    uplink = f"{8 // filled}Mbit"
    racks = [{"name": r, "uplink": uplink, "paths": paths, "hosts": names[r]} for r in names]
    (file := tmp_path / "topology.toml").write_text(tomli_w.dumps({"rack": racks}))
    spines, chosen = [f"s{n}" for n in range(paths)], []
    with running_switch("--topology", file) as switch:
        hosts = {name: Host(name, None, [switch.address]) for name in names["a"] + names["b"]}
        try:
            await until(lambda: all(host.client.connected for host in hosts.values()))
            for src, dst in zip(names["a"], names["b"], strict=True):
                ask = switch_pb2.RouteRequest(job=src, destination=dst, probed=True, options=spines)
                chosen.append((await hosts[src].client.ask_route(ask)).chosen)
        finally:
            await Host.stop(hosts.values())
    assert {len(own) for own in chosen} == {filled}
    for sockets in range(1, 6):
        taken = Counter(spine for own in chosen for spine in islice(cycle(own), sockets))
        assert taken == dict.fromkeys(spines, sockets)
