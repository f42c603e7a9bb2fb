"""The documents that talhelper makes of `networkInterfaces`, from Talos 1.12 on."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.config.talos.documents import Identity, is_on
from nodesmith.manifests.talosimport.withheld import Withheld

_MATCHED = {
    "hardwareAddr": "mac(link.hardware_addr)",
    "permanentAddr": "mac(link.permanent_addr)",
    "busPath": "link.bus_path",
    "driver": "link.driver",
    "pciID": "link.pciid",
}
_BOND_KEPT = """xmitHashPolicy lacpRate arpValidate arpAllTargets primaryReselect failOverMac
    adSelect miimon updelay downdelay arpInterval minLinks lpInterval packetsPerSlave numPeerNotif
    allSlavesActive adActorSysPrio adUserPortKey"""
_BOND = {
    "mode": "bondMode",
    "resendIgmp": "resendIGMP",
    "tlbDynamicLb": "tlbLogicalLb",
    "peerNotifyDelay": "peerNotifDelay",
    "arpIPTarget": "arpIpTargets",
    **{name: name for name in _BOND_KEPT.split()},
}
_ALIAS_STEMS = {"bond": "bond", "bridge": "br", "wireguard": "wg"}
_DEFAULT_ROUTES = ("0.0.0.0/0", "::/0")
_SWITCHES = ("dhcp", "ipv4", "ipv6", "physical", "vlanFiltering")


def document(kind: str, name: Any = "", /, **fields: Any) -> Json:
    """A Talos document, without the fields that are empty."""
    return Identity(kind, str(name)).header | _filled(**fields)


def _filled(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value or value is False}


def switches(value: Any) -> Iterator[tuple[str, Any]]:
    """Finds the fields, at any depth, that decide which documents there are or what they match."""
    if isinstance(value, dict):
        yield from ((name, value[name]) for name in _SWITCHES if name in value)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from switches(item)


def link_documents(devices: list[Json], withheld: Withheld) -> Iterator[Json]:
    used = {device.get("interface") for device in devices}
    numbers = {stem: count() for stem in (*_ALIAS_STEMS.values(), "ethSel")}
    for device in devices:
        name = device.get("interface", "")
        if "deviceSelector" in device:
            if not name:
                stem = next((_ALIAS_STEMS[key] for key in _ALIAS_STEMS if key in device), "ethSel")
                name = next(free for n in numbers[stem] if (free := f"{stem}{n}") not in used)
            yield from _alias(name, device["deviceSelector"])
        yield from _link(name, device, _addressing(device, withheld))
        yield from _services(name, device)
        for vlan in device.get("vlans") or ():
            if number := vlan.get("vlanId"):
                fields = _addressing(vlan, withheld)
                child = f"{name}.{number}"
                yield document("VLANConfig", child, vlanID=number, parent=name, **fields)
                yield from _services(child, vlan)


def _alias(name: str, selector: Json) -> Iterator[Json]:
    tests = [f'glob("{selector[k]}", {what})' for k, what in _MATCHED.items() if selector.get(k)]
    if "physical" in selector:
        tests.append(f"link.type {'==' if is_on(selector['physical']) else '!='} 1")
    if tests:
        yield document("LinkAliasConfig", name, selector={"match": " && ".join(tests)})


def _link(name: str, device: Json, addressing: Json) -> Iterator[Json]:
    if (bond := device.get("bond")) is not None:
        members = {f"{name}-m{n}": each for n, each in enumerate(bond.get("deviceSelectors") or ())}
        for member, selector in members.items():
            yield from _alias(member, selector)
        fields = {new: bond.get(old) for old, new in _BOND.items()}
        fields |= {"useCarrier": bond.get("useCarrier"), **addressing}
        yield document("BondConfig", name, links=[*bond.get("interfaces", ()), *members], **fields)
    elif (bridge := device.get("bridge")) is not None:
        filters = is_on(bridge.get("vlan", {}).get("vlanFiltering"))
        fields = {"stp": bridge.get("stp"), "vlan": {"filtering": True} if filters else None}
        yield document("BridgeConfig", name, links=bridge.get("interfaces"), **fields, **addressing)
    elif (wireguard := device.get("wireguard")) is not None:
        yield document("WireguardConfig", name, **wireguard | addressing)
    elif addressing:
        yield document("LinkConfig", name, **addressing)


def _services(link: str, device: Json) -> Iterator[Json]:
    options = device.get("dhcpOptions") or {}
    for family, default in (("4", True), ("6", False)):
        if is_on(device.get("dhcp")) and is_on(options.get(f"ipv{family}", default)):
            yield document(f"DHCPv{family}Config", link, routeMetric=options.get("routeMetric"))
    if address := device.get("vip", {}).get("ip"):
        yield document("Layer2VIPConfig", address, link=link)


def _addressing(device: Json, withheld: Withheld) -> Json:
    def prefix(address: str) -> str:
        real = withheld.text(address)
        return address if "/" in real else f"{address}/{128 if ':' in real else 32}"

    def route(old: Json) -> Json:
        network = old.get("network", "")
        rest = {name: old.get(name) for name in ("gateway", "source", "metric", "mtu")}
        is_default = withheld.text(network) in _DEFAULT_ROUTES
        return _filled(destination=None if is_default else network, **rest)

    return _filled(
        mtu=device.get("mtu"),
        addresses=[{"address": prefix(address)} for address in device.get("addresses") or ()],
        routes=[route(old) for old in device.get("routes") or ()],
    )
