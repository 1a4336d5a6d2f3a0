"""A server's address, and the secrets that go to that server and nowhere else."""

import base64
import re
from collections.abc import Iterable
from urllib.parse import quote

import httpx2

from mi_fast.runtime.errors import UserError

KEY_VARIABLE = "OPENAI_API_KEY"
HIDDEN = "[hidden]"

_ROUTE = "/chat/completions"
_HEADER_SAFE = re.compile(r"[ -~]*")
_MAX_PORT = 65535
# Local servers get stand-ins such as "none" for a key. An answer with that word in it must stay as it is.
_LEAST_SECRET_CHARS = 8
_FRAGMENT_CHARS = 12  # A server may quote only a part of a key.


def _parsed(written: str) -> httpx2.URL:
    """No message quotes the address, which may hold a password."""
    fault = UserError(
        "--endpoint is not an address such as http://127.0.0.1:8000/v1 or https://HOST/v1; "
        "in a user name or password, write / ? # as %2F %3F %23"
    )
    try:
        url = httpx2.URL(written.strip())
    except (httpx2.InvalidURL, ValueError):
        raise fault from None
    # A password with one of those characters would have its start taken for the host.
    has_stray_credentials = "@" in url.path + url.fragment or b"@" in url.query
    if url.scheme not in ("http", "https") or not url.host or has_stray_credentials or (url.port or 0) > _MAX_PORT:
        raise fault
    return url


def _spellings(secret: str) -> set[str]:
    """As it may come back: plain, in a URL, or in JSON."""
    return {secret, quote(secret, safe=""), secret.replace("/", "\\/")}


def _pattern(secrets: Iterable[str]) -> re.Pattern[str]:
    alternatives = []
    for spelling in {spelling for secret in secrets for spelling in _spellings(secret)}:
        if len(spelling) < _LEAST_SECRET_CHARS:
            alternatives.append(rf"(?<!\w){re.escape(spelling)}(?!\w)")
            continue
        alternatives.append(re.escape(spelling))
        for start in range(len(spelling) - _FRAGMENT_CHARS + 1):
            alternatives.append(re.escape(spelling[start : start + _FRAGMENT_CHARS]) + r"[\w+/=%-]*")
    longest_first = sorted(alternatives, key=len, reverse=True)
    return re.compile("|".join(longest_first) or "(?!)")


class Address:
    """`public` may be shown and stored. A user name and password in the address are sent in place of the key."""

    def __init__(self, written: str, key: str = "") -> None:
        url = _parsed(written)
        key = key.strip()
        if not _HEADER_SAFE.fullmatch(key):
            raise UserError(f"{KEY_VARIABLE} holds a line break or another character that no key has")

        secrets = [key, url.password or url.username, *url.params.values()]
        self.has_credentials = bool(key or url.userinfo)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        if url.userinfo:
            token = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self.headers = {"Authorization": f"Basic {token}"}
            secrets.append(token)
        self._in_messages = _pattern(secret for secret in secrets if secret)
        self._in_answers = _pattern(secret for secret in secrets if len(secret) >= _LEAST_SECRET_CHARS)

        base_path = url.path.rstrip("/").removesuffix(_ROUTE)
        self.url = url.copy_with(userinfo=b"", path=base_path + _ROUTE, fragment=None)
        self.public = self.hide_in_answer(f"{url.scheme}://{url.netloc.decode()}{base_path}")

    def hide_in_message(self, text: str) -> str:
        return self._in_messages.sub(HIDDEN, text)

    def hide_in_answer(self, text: str) -> str:
        return self._in_answers.sub(HIDDEN, text)
