"""Where alerts are sent."""

from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.settings import setting


@dataclass(frozen=True, repr=False)  # a repr would show the secrets in the addresses
class NotifySettings:
    notify: tuple[str, ...] = setting(
        (),
        "Send alerts to a webhook, Alertmanager, mail or chat. Repeatable. Best set as STREAM_AD_NOTIFY.",
        metavar="URL",
    )
    console_url: str = setting(
        "", "The console's address in a notification's link. [default: that of --http]", metavar="URL"
    )

    def __post_init__(self) -> None:
        if self.console_url and not self.console_url.startswith(("http://", "https://")):
            raise UserError("--console-url is not an address: write https://HOST or http://HOST:PORT")
