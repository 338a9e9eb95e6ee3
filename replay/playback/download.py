"""KDD99's 10% file, fetched once and checked."""

import hashlib
import http.client
import logging
import os
import tempfile
import urllib.request
from pathlib import Path

from stream_ad.errors import UserError

log = logging.getLogger(__name__)

# The copy and the checksum that scikit-learn pins.
KDD99_URL = "https://ndownloader.figshare.com/files/5976042"
KDD99_SHA256 = "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561"
_MAX_BYTES = 16 << 20
_TIMEOUT_S = 30


def _is_intact(data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == KDD99_SHA256


def fetch_kdd99() -> Path:
    """`STREAM_AD_KDD99_URL` names a mirror."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stream-ad" / "kdd99.gz"
    if path.is_file() and _is_intact(path.read_bytes()):
        return path
    url = os.environ.get("STREAM_AD_KDD99_URL") or KDD99_URL
    cure = "get kddcup.data_10_percent.gz yourself and give its path"
    log.info("downloading KDD99 from %s", url)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response:
            data = response.read(_MAX_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url} ({getattr(error, 'reason', error)}): {cure}") from None
    if not _is_intact(data):
        raise UserError(f"what came from {url} has the wrong checksum: {cure}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(data)
    return Path(partial.name).replace(path)
