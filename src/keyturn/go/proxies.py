"""The proxy that the environment names for a server, by the rules of Go's net/http, which kubectl and Vault follow.

Python's own rules differ: they know no address ranges, which NO_PROXY usually holds near a cluster.
"""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def environment_proxy(server: str, environment: Mapping[str, str]) -> str:
    """Return the text of HTTPS_PROXY or HTTP_PROXY for the URL `server`, or "" if the server is reached directly.

    No proxy is used for this machine, nor for a server that an entry of NO_PROXY covers.
    """

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or _DEFAULT_PORTS[url.scheme]
    entries = map(str.strip, variable("NO_PROXY").lower().split(","))
    is_direct = is_loopback(host) or any(_covers(entry, host, port) for entry in entries)
    return "" if is_direct else variable(f"{url.scheme.upper()}_PROXY")


def is_loopback(host: str) -> bool:
    """Whether a host's name or address stands for this machine."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers a server. Names are never resolved, so a range covers only addresses."""
    address = _address(host)
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    entry_host, entry_port = _split_port(entry)
    if not entry_host or entry_port not in ("", str(port)):
        return False
    if address:
        return address == _address(entry_host)
    # `example.com` covers itself and its subdomains. `.example.com` and `*.example.com` cover only the subdomains.
    if entry_host.startswith((".", "*.")):
        return host.endswith(entry_host.removeprefix("*"))
    return f".{host}".endswith(f".{entry_host}")


def _split_port(entry: str) -> tuple[str, str]:
    has_port = "]:" in entry or entry.count(":") == 1
    if not has_port:
        return entry, ""
    host, _, port = entry.rpartition(":")
    return host.strip("[]"), port


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
