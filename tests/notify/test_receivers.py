import email
import email.policy
import json
import socketserver
import threading

import pytest
from msgspec.structs import replace

from replay.bench.service.rig import fetch, free_address, wait_for
from stream_ad.errors import UserError
from stream_ad.records import Measured
from stream_ad.service.notify import receivers
from stream_ad.service.notify.outbox import Notice
from stream_ad.service.notify.receivers import NotDelivered, receiver_for
from tests.console.support import make_item
from tests.deploy.support import server, tool

CONSOLE = "https://console.example/"
ITEM = make_item(state="open", worsened=1, location=["bus 21"], measured=Measured("freq", "Hz", 60, 59.94))


def notice(item=ITEM, change="new"):
    return Notice(item, change, 0, 0)


def test_a_webhook_gets_the_item_with_a_link_and_a_stable_key(start_hook):
    hook = start_hook()
    receiver_for(hook.url.replace("//", "//user:pw@"), 1, CONSOLE).send([notice()])
    [(headers, body)] = hook.posts
    assert (body["id"], body["summary"], body["link"]) == ("a1", ITEM.summary, f"{CONSOLE}#queue/a1")
    assert (headers["Idempotency-Key"], headers["Authorization"]) == ("a1-1-open", "Basic dXNlcjpwdw==")


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_a_failure_is_one_and_does_not_give_the_address_away(start_hook, caplog, scheme):
    hook = start_hook()
    hook.status = 302 if scheme == "http" else 500
    for url in (hook.url, f"http://{free_address()}/s3cret"):
        with pytest.raises(NotDelivered) as failure:
            receiver_for(url.replace("http", scheme), 1, CONSOLE).send([notice()])
        assert "s3cret" not in f"{failure.value}{caplog.text}"


@pytest.mark.parametrize("url", ["s3cret", "nothing://s3cret", "http:///s3cret", "https://[s3cret", ""])
def test_a_wrong_address_is_named_by_its_number(url, caplog):
    with pytest.raises(UserError, match="address 2") as failure:
        receiver_for(url, 2, CONSOLE)
    assert "s3cret" not in f"{failure.value}{caplog.text}"


@pytest.fixture
def mailbox():
    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    text = b"".join(iter(self.rfile.readline, b".\r\n"))
                    mails.append(email.message_from_bytes(text, policy=email.policy.default))
                self.wfile.write(b"250 ok\r\n")

    mails = []
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,)).start()
        yield f"mailto://127.0.0.1:{listener.server_address[1]}?from=a@grid.example&to=b@grid.example", mails
        listener.shutdown()


def test_mail_has_the_sentence_and_the_link_and_names_stay_text(mailbox):
    url, mails = mailbox
    receiver = receiver_for(url, 1, CONSOLE)
    unruly = replace(ITEM, location=["bus\r\nBcc: c"], summary="<b>@everyone</b> fell.")
    receiver.send([notice(), *(notice(replace(unruly, id=str(n))) for n in range(20))])
    receiver.send([notice(unruly)])
    digest, single = (mail.get_body(["plain"]).get_content() for mail in mails)
    assert (mails[0]["Subject"], mails[1]["Bcc"]) == ("stream-ad: 21 alerts", None)
    assert ITEM.summary in digest and "and 11 more" in digest
    assert f"{CONSOLE}#queue/a1" in single and "freq from 60 to 59.94 Hz" in single
    assert "@everyone" not in single and "<b>@everyone</b> fell." in single.replace("\u200b", "")


def test_alertmanager_fires_with_place_and_size_and_resolves(tmp_path, monkeypatch):
    (tmp_path / "routes.yml").write_text("{route: {receiver: none}, receivers: [{name: none}]}")
    flags = [
        f"--config.file={tmp_path}/routes.yml",
        f"--storage.path={tmp_path}",
        "--cluster.listen-address=",
    ]
    address = free_address()
    url = f"http://{address}/api/v2/alerts"
    receiver = receiver_for(url, 1, CONSOLE)

    def firing():
        return {alert["labels"]["item"]: alert for alert in json.loads(fetch(url))}

    with server([tool("prometheus-alertmanager", "alertmanager"), *flags], address):
        receiver.send([notice(replace(ITEM, id="brief", state="closed"))])
        monkeypatch.setattr(receivers, "HOLD_S", 0)
        monkeypatch.setattr(receivers, "REFRESH_S", 0)
        receiver.follow(ITEM)
        receiver.send([notice()])
        first = firing()["a1"]
        assert first["annotations"]["place"] == "bus 21" and "59.94 Hz" in first["annotations"]["size"]
        wait_for(lambda: receiver.refresh() or firing()["a1"]["endsAt"] > first["endsAt"])
        receiver.send([notice(replace(ITEM, state="closed"), "closed")])
        wait_for(lambda: firing().keys() == {"brief"})
