import socket
from types import SimpleNamespace

from kafka.net.transport import KafkaTCPTransport

from stream_ad.service.internals import _keep_last_words


def test_an_answer_that_arrives_with_a_hang_up_is_read_before_it():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"wrong password")
        theirs.close()
        transport = SimpleNamespace(_sock=ours)
        transport._sock_recv = lambda: KafkaTCPTransport._sock_recv(transport)
        _keep_last_words(transport)
        assert transport._sock_recv() == (b"wrong password", None)
        assert "disconnected" in str(transport._sock_recv()[1])
