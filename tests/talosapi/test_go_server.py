"""etcd has Go's TLS and gRPC, as Talos has. The stand-in has Python's."""

import asyncio
import os

import pytest

from nodesmith.api.reasons import Fault, Reason
from nodesmith.talosapi.machine import connect
from nodesmith.talosapi.talosconfig import Talosconfig
from tests.lab.children import Child
from tests.lab.cluster import free_port
from tests.lab.parts import ETCD_SUITE, program
from tests.lab.talos.credentials import talos_ca, talosconfig

CA = talos_ca()


@pytest.fixture
def address(tmp_path):
    certificate, key = CA.leaf("127.0.0.1", key_type="ed25519").write(tmp_path)
    (tmp_path / "ca.pem").write_text(CA.pem)
    address, peer = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    flags = {
        "data-dir": tmp_path / "data",
        "listen-client-urls": f"https://{address}",
        "advertise-client-urls": f"https://{address}",
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "cert-file": certificate,
        "key-file": key,
        "trusted-ca-file": tmp_path / "ca.pem",
        "client-cert-auth": "true",
    }
    command = [program("etcd", ETCD_SUITE), *(f"--{name}={value}" for name, value in flags.items())]
    etcd = Child(command, tmp_path / "etcd.log", os.environ)
    yield address
    etcd.kill()


async def refusal(address, issuer):
    text = talosconfig("lab", [], trusted=CA, issuer=issuer, role="os:admin", expired=False)
    with pytest.raises(Fault) as caught:
        await connect(Talosconfig.parse(text, "prod.yaml"), address).__aenter__()
    return caught.value


async def test_go_takes_our_client_and_its_refusal_of_another_survives_the_reset(address):
    async with asyncio.timeout(60):
        while (fault := await refusal(address, CA)).reason is Reason.CONNECTION_FAILED:
            await asyncio.sleep(0.1)
    assert "refused Version: unknown service machine.MachineService" in fault.seen
    assert {(await refusal(address, talos_ca())).reason for _ in range(10)} == {Reason.UNAUTHORIZED}
