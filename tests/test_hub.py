import selectors
import socket

from huggingface_hub import constants

from reploss.hub import downloading


def test_a_mirrors_endless_timeout_is_one_that_a_socket_takes(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    one, other = socket.socketpair()
    with one, other, selectors.DefaultSelector() as selector, downloading("hf://owner/name"):
        selector.register(one, selectors.EVENT_WRITE)
        assert selector.select(constants.HF_HUB_ETAG_TIMEOUT)
    assert constants.HF_HUB_ETAG_TIMEOUT == 1_500_000_000
