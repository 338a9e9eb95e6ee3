"""Where the console listens, and who may use it."""

import ipaddress
import re
from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.settings import setting


def is_loopback(host: str) -> bool:
    """Judged without DNS, whose answers another site can choose."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, repr=False)  # a repr would show the token
class HttpSettings:
    http: str = setting(
        "127.0.0.1:8000", "Address of the console, its API, metrics and health checks.", metavar="HOST:PORT"
    )
    token: str = setting(
        "", "Secret that guards the console and its API; needed off loopback. Best set as STREAM_AD_TOKEN."
    )

    def __post_init__(self) -> None:
        host, _ = self.address
        # A secret read from a file often ends in a newline, which no header can carry.
        object.__setattr__(self, "token", self.token.strip())
        if not self.token and not is_loopback(host):
            raise UserError(
                f"--http {self.http} would open the queue to other machines: "
                "set STREAM_AD_TOKEN (or --token) to a secret, or listen on 127.0.0.1"
            )

    @property
    def address(self) -> tuple[str, int]:
        match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", self.http, re.ASCII)
        if not match or int(match[3]) > 65535:
            raise UserError(f"--http {self.http!r} is not an address: write HOST:PORT, as in 127.0.0.1:8000")
        return match[1] or match[2], int(match[3])
