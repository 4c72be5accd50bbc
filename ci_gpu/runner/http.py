"""Makes HTTP requests that give up within seconds. Errors hold no URL, because a webhook's URL is a secret."""

from __future__ import annotations

import time
from typing import Any

import requests

TIMEOUT = 5.0  # seconds for all that one client does
TRIES = 3


class HttpError(Exception):
    """A request failed. The message is safe to show."""


class Client:
    """A client makes requests that all share one deadline."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._deadline = time.monotonic() + TIMEOUT
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": "gpu-hygiene", **headers})
        self._session.auth = lambda request: request  # or a .netrc would replace our Authorization header

    def request(self, method: str, url: str, body: Any = None, repeatable: bool = True) -> requests.Response:
        """Sends a request, and retries after a rate limit or, if it is `repeatable`, after a server's error.

        urllib3's Retry would sleep for as long as a server says, and does not know GitHub's 403 for a rate limit.
        """
        for attempt in range(TRIES):
            response = self._send(method, url, body)
            told = response.headers.get("retry-after", "")
            if not (is_rate_limit(response) or (repeatable and response.status_code >= 500)):
                break
            pause = float(told) if told.isdecimal() else TIMEOUT if is_rate_limit(response) else 0.2 * 2**attempt
            if attempt == TRIES - 1 or time.monotonic() + pause + 0.5 > self._deadline:
                break
            time.sleep(pause)
        return response

    def _send(self, method: str, url: str, body: Any) -> requests.Response:
        try:
            # A redirect would turn a POST into a GET that succeeds.
            left = max(self._deadline - time.monotonic(), 0.01)
            return self._session.request(method, url, json=body, timeout=left, allow_redirects=False)
        except requests.Timeout:
            raise HttpError(f"the server gave no answer in {TIMEOUT:.0f} s") from None
        except requests.exceptions.SSLError:
            raise HttpError("the server's certificate is not trusted; set REQUESTS_CA_BUNDLE") from None
        except ValueError:
            raise HttpError("the address is not a valid http or https URL") from None
        except OSError:
            raise HttpError("the server cannot be reached") from None


def is_rate_limit(response: requests.Response) -> bool:
    """Says whether the server refused because of a rate limit, which GitHub may report as 403."""
    limited = "retry-after" in response.headers or response.headers.get("x-ratelimit-remaining") == "0"
    return response.status_code == 429 or (response.status_code == 403 and limited)
