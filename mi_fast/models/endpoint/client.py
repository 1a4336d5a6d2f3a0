"""Sends chat completions to one server, several at a time, and again where that may help."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import Future
from functools import cache
from http import HTTPStatus
from typing import Any

import httpx2
import msgspec

from mi_fast.models.endpoint.address import KEY_VARIABLE, Address
from mi_fast.models.endpoint.pacing import Pacer, asked_wait_s, backoff_s
from mi_fast.models.endpoint.replies import Reply, complaint, parse_reply
from mi_fast.runtime.console import SECONDS_BETWEEN_LOG_LINES, say
from mi_fast.runtime.errors import UserError, counted

MAX_ATTEMPTS = 8  # Their waits add up to a minute.
REPLY_TIMEOUT_S = 600  # A server that takes one request at a time keeps the others waiting.
MAX_WAIT_S = 600
MAX_REPLY_BYTES = 4 << 20

_CONNECT_TIMEOUT_S = 10
_ATTEMPTS_AT_A_SILENT_ADDRESS = 3  # Where nothing has ever answered, the address is most likely wrong.
_COMPLAINT_CHARS = 300
_PASSING_FAULTS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
# At the levels INFO and DEBUG these quote a request's address and a reply's headers.
_LIBRARY_LOGGERS = ("httpx2", "httpcore2.http11")

Body = dict[str, Any]


class _TryAgain(Exception):
    """A failure that may pass. Its message holds no secret."""

    def __init__(self, cause: str, *, wait_s: float | None = None, is_rate_limit: bool = False) -> None:
        super().__init__(cause)
        self.wait_s = wait_s
        self.is_rate_limit = is_rate_limit


@cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """In a thread of its own, so that it runs while the caller works, in a notebook too. A fork needs a new one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="requests", daemon=True).start()
    return loop


def _http_client(address: Address, concurrency: int) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers={**address.headers, "Content-Type": "application/json"},
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
        follow_redirects=False,  # The key and the rows go only where the user has said.
        trust_env=address.url.scheme == "https",  # A proxy could read the key of a plain request.
    )


class ChatClient:
    def __init__(self, address: Address, concurrency: int) -> None:
        self.concurrency = concurrency
        self._address = address
        self._http = _http_client(address, concurrency)
        self._pacer = Pacer(concurrency)
        self._limit_key = "max_tokens"  # Every server knows it, but OpenAI's own refuses it for newer models.
        self._has_connected = False
        self._replies = 0
        self._next_notice = 0.0
        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(self._hide_in_log)

    def submit(self, body: Body, max_tokens: int) -> Future[Reply]:
        """Returns at once. Cancelling the future ends the request."""
        return asyncio.run_coroutine_threadsafe(self._complete(body, max_tokens), _background_loop(os.getpid()))

    def _hide_in_log(self, record: logging.LogRecord) -> bool:
        record.msg = self._address.hide_in_message(record.getMessage())
        record.args = ()
        return True

    def _fault(self, cause: str) -> UserError:
        return UserError(f"{self._address.public}: {cause}")

    async def _complete(self, body: Body, max_tokens: int) -> Reply:
        failures = 0
        replies_at_last_failure = self._replies
        while True:
            try:
                async with self._pacer.turn():
                    return await self._attempt(body, max_tokens)
            except _TryAgain as error:
                failure = error
            # A request that is turned away while others get through has only to wait for its turn.
            if failure.is_rate_limit and self._replies > replies_at_last_failure:
                failures = 0
            failures += 1
            replies_at_last_failure = self._replies
            if failures >= (MAX_ATTEMPTS if self._has_connected else _ATTEMPTS_AT_A_SILENT_ADDRESS):
                raise self._fault(f"{failure}; gave up after {counted(failures, 'attempt')}")
            wait_s = max(failure.wait_s or 0, backoff_s(failures))
            self._mention(failure, wait_s)
            await asyncio.sleep(wait_s)

    def _mention(self, failure: _TryAgain, wait_s: float) -> None:
        if time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + SECONDS_BETWEEN_LOG_LINES
            say(f"{self._address.public}: {failure}; trying again in {wait_s:.1f} s.")

    async def _attempt(self, body: Body, max_tokens: int) -> Reply:
        limit_key = self._limit_key
        response, content = await self._post({**body, limit_key: max_tokens})
        is_refused = response.status_code == HTTPStatus.BAD_REQUEST
        if (
            is_refused
            and limit_key == "max_tokens"
            and b"unsupported_parameter" in content
            and b"max_tokens" in content
        ):
            self._limit_key = "max_completion_tokens"
            return await self._attempt(body, max_tokens)
        if not response.is_success:
            raise self._failure(response, content)
        reply = parse_reply(content)
        if reply is None:
            raise _TryAgain(f"the reply is not a chat completion: {self._quoted(complaint(content)) or 'it is empty'}")
        self._replies += 1
        self._pacer.speed_up()
        return reply._replace(text=self._address.hide_in_answer(reply.text))

    async def _post(self, body: Body) -> tuple[httpx2.Response, bytes]:
        content = bytearray()
        try:
            request = self._http.stream("POST", self._address.url, content=msgspec.json.encode(body))
            async with asyncio.timeout(REPLY_TIMEOUT_S), request as response:
                async for block in response.aiter_bytes():
                    content += block
                    if len(content) > MAX_REPLY_BYTES:
                        raise self._fault(f"the reply is longer than the limit of {MAX_REPLY_BYTES >> 20} MB")
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = f"cannot connect ({self._quoted(str(error) or 'timed out')})"
        except httpx2.HTTPError as error:
            self._has_connected = True
            cause = f"the connection broke ({self._quoted(str(error) or type(error).__name__)})"
        except TimeoutError:
            cause = f"no reply within {REPLY_TIMEOUT_S} s"
        else:
            self._has_connected = True
            return response, bytes(content)
        raise _TryAgain(cause)  # Out here, so that it is not chained to an error that holds the request.

    def _quoted(self, words: str) -> str:
        """Hides before it cuts, since a secret that has been cut may not be found any more."""
        return self._address.hide_in_message(words)[:_COMPLAINT_CHARS]

    def _failure(self, response: httpx2.Response, content: bytes) -> Exception:
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED:  # Servers quote the key here, partly masked, so their words are left out.
            cause = "refused the key" if self._address.has_credentials else f"needs a key, in {KEY_VARIABLE}"
            return self._fault(f"the server {cause} (status {status})")
        if 300 <= status < 400:
            target = self._quoted(response.headers.get("location", "another address"))
            return self._fault(f"the server redirects to {target}, which is not followed; give that as --endpoint")

        cause = f"status {status}: {self._quoted(complaint(content)) or 'no reason given'}"
        is_server_fault = response.is_server_error and status != HTTPStatus.NOT_IMPLEMENTED
        if not (is_server_fault or status in _PASSING_FAULTS) or b"insufficient_quota" in content:
            return self._fault(cause + _hint(status, content))

        wait_s = asked_wait_s(response.headers)
        if wait_s and wait_s > MAX_WAIT_S:
            return self._fault(f"{cause}; it asks for a wait of {wait_s:,.0f} s, so run the command again then")
        if wait_s:
            self._pacer.pause(wait_s)
        is_rate_limit = status == HTTPStatus.TOO_MANY_REQUESTS
        if is_rate_limit:
            self._pacer.slow_down()
        return _TryAgain(cause, wait_s=wait_s, is_rate_limit=is_rate_limit)


def _hint(status: int, content: bytes) -> str:
    if status == HTTPStatus.NOT_FOUND:
        return "; check the model's name, and whether --endpoint should end in /v1"
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return "; --image-size sends smaller pictures"
    if status == HTTPStatus.BAD_REQUEST and b"temperature" in content:
        return "; --sample asks for a temperature of 1"
    return ""
