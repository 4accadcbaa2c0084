"""A real HAProxy on the shipped configuration, with a name server in place of the cluster's."""

import socket
import socketserver
import struct
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx
from prometheus_client.parser import text_string_to_metric_families

from deploy.tools import free_port, render, running
from support.server import wait_until


class NameServer(socketserver.BaseRequestHandler):
    """Answers A queries from `server.records`."""

    def handle(self):
        query, connection = self.request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode())
            end += 1 + length
        addresses = self.server.records.get(".".join(labels), [])
        flags = 0x8180 if addresses else 0x8183  # a headless Service with no ready pod is NXDOMAIN
        addresses = addresses if query[end + 1 : end + 3] == b"\0\1" else []
        header = query[:2] + struct.pack("!5H", flags, 1, len(addresses), 0, 0)
        answers = [struct.pack("!3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(each) for each in addresses]
        connection.sendto(header + query[12 : end + 5] + b"".join(answers), self.client_address)


@dataclass
class Gateway:
    process: Popen
    port: int
    admin_port: int
    records: dict

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def metric(self, name, **labels):
        scope = name.split("_")[1]
        text = httpx.get(f"http://127.0.0.1:{self.admin_port}/metrics", params={"scope": scope}).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )

    def wait_for_replicas(self, count):
        """Wait for `count` replicas. Each appears in two backends: its own tier, and `sessions`."""

        def up():
            return self.metric("haproxy_backend_active_servers") + self.metric(
                "haproxy_backend_backup_servers"
            )

        wait_until(lambda: up() == 2 * count, f"the gateway to see {count} replicas", timeout=60)


def pool_address(name):
    return f"portavox-pool-{name}.default.svc.cluster.local"


def chart_gateway(port, *pools, **others):
    """Run the Helm chart's gateway. Each pool is a dict of its values, with the `addresses` of its pods."""
    records = {pool_address(pool["name"]): pool["addresses"] for pool in pools}
    values = [{"image": "any"} | {key: pool[key] for key in pool.keys() - {"addresses"}} for pool in pools]
    objects = render({"pools": values} | others)
    [container] = objects["Deployment", "portavox-gateway"]["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    return gateway(objects["ConfigMap", "portavox-gateway"]["data"], records, port, env)


@contextmanager
def gateway(files, records, replica_port, env=()):
    """Run HAProxy on the shipped configuration, changing only the ports and the name server."""
    port, admin_port = free_port(), free_port()
    with (
        socketserver.UDPServer(("127.0.0.1", 0), NameServer) as names,
        tempfile.TemporaryDirectory() as folder,
    ):
        names.records = records
        threading.Thread(target=names.serve_forever, args=(0.01,), daemon=True).start()
        main = files["haproxy.cfg"]
        for shipped, local in {
            "bind :8000": f"bind 127.0.0.1:{port}",
            "bind :8404": f"bind 127.0.0.1:{admin_port}",
            "parse-resolv-conf": f"nameserver test 127.0.0.1:{names.server_address[1]}",
        }.items():
            assert main.count(shipped) == 1
            main = main.replace(shipped, local)
        assert main.count("bind ") == main.count("bind 127.0.0.1:")
        Path(folder, "1.cfg").write_text(main)
        Path(folder, "2.cfg").write_text(files["pools.cfg"].replace(":8000", f":{replica_port}"))
        try:
            with running(
                "haproxy", "-f", folder, ready=f"http://127.0.0.1:{admin_port}/healthz", env=env
            ) as process:
                started = Gateway(process, port, admin_port, records)
                started.wait_for_replicas(sum(map(len, records.values())))
                yield started
        finally:
            names.shutdown()
