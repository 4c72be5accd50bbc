"""Takes a label off a runner, and puts it back, through GitHub's API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from requests import Response

from ci_gpu.host.runner_folder import read_runner_file
from ci_gpu.runner.http import Client, HttpError, is_rate_limit
from ci_gpu.util.tuples import NamedTuple

PUBLIC_API = "https://api.github.com"
MOST_PAGES = 100
_NAME = r"(?!\.+(?:/|$))[\w.-]+"
_REFUSALS = {
    401: "the token is wrong or has expired",
    403: "the token may not manage this runner (GITHUB_TOKEN never may)",
    404: "the runner is not registered there, or the token may not see it",
    422: "the label cannot be changed; default labels such as self-hosted are read-only",
}


class Address(NamedTuple):
    """This gives a runner's name, and its URL in GitHub's API."""

    name: str
    url: str


class Labels:
    """This changes runners' labels with one token. Its methods raise HttpError if they fail."""

    def __init__(self, token: str, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._api = environ.get("GITHUB_API_URL", "").strip().rstrip("/")
        self._client = Client({"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"})

    def locate(self, folder: str) -> Address:
        """Finds the runner from its folder or, if none is given, from the job's variables."""
        if not folder:
            return self._search()
        try:
            facts = read_runner_file(folder)[1]
            url, number = urlsplit(str(facts["githuburl"])), int(facts["agentid"])
        except (OSError, ValueError, KeyError, TypeError):
            raise HttpError(f"{folder}/.runner cannot be read, or names no runner") from None
        # Jobs can write that file, so it never says where the token goes.
        if not self._api and url.hostname not in ("github.com", "www.github.com"):
            raise HttpError("the runner is not registered on github.com, and GITHUB_API_URL is not set")
        return Address(str(facts.get("agentname") or number), f"{self._runners(url.path)}/{number}")

    def remove(self, runner: Address, label: str) -> None:
        """Takes the label off the runner. It is no error if the label is off already."""
        if self._has(runner, label):
            response = self._client.request("DELETE", f"{runner.url}/labels/{quote(label, safe='')}")
            if response.status_code != 404 or self._has(runner, label):  # another run may have been quicker
                _check(response)

    def add(self, runner: Address, label: str) -> None:
        if not self._has(runner, label):
            _check(self._client.request("POST", f"{runner.url}/labels", {"labels": [label]}))

    def _has(self, runner: Address, label: str) -> bool:
        """A timer asks every minute, and GitHub limits and audits writes more strictly than reads."""
        return any(
            str(each.get("name")).lower() == label.lower() for each in self._listed(f"{runner.url}/labels", "labels")
        )

    def _runners(self, path: str) -> str:
        """Gives the URL of the runners of the repository, organisation or enterprise at `path`."""
        path = path.strip("/")
        if not re.fullmatch(f"{_NAME}(/{_NAME})?", path, re.ASCII):
            raise HttpError("the runner's scope is not a repository, an organisation or an enterprise")
        kind = "" if path.startswith("enterprises/") else "repos/" if "/" in path else "orgs/"
        return f"{self._api or PUBLIC_API}/{kind}{path}/actions/runners"

    def _search(self) -> Address:
        """Finds this job's runner by its name, first in the repository and then in the organisation."""
        name, repository = (self._environ.get(each, "") for each in ("RUNNER_NAME", "GITHUB_REPOSITORY"))
        if not (name and repository):
            raise HttpError("it is not known which runner is meant: give --runner-dir")
        failure = HttpError(f"neither the repository nor its organisation has a runner named {name}")
        for url in (self._runners(repository), self._runners(repository.partition("/")[0])):
            try:
                for runner in self._listed(url, "runners"):
                    # Ours is running this job. An idle one is a namesake in another scope.
                    if runner.get("name") == name and runner.get("busy", True) and isinstance(runner.get("id"), int):
                        return Address(name, f"{url}/{runner['id']}")
            except HttpError as error:
                failure = error
        raise failure

    def _listed(self, url: str, key: str) -> Iterator[dict[str, Any]]:
        """Yields the items under `key` from every page of a listing."""
        for page in range(1, MOST_PAGES + 1):  # by number: a link could lead the token to another host
            response = _check(self._client.request("GET", f"{url}?per_page=100&page={page}"))
            try:
                yield from [dict(each) for each in response.json()[key]]
            except (ValueError, KeyError, TypeError):
                raise HttpError("the server's answer is not GitHub's") from None
            if "next" not in response.links:
                return


def _check(response: Response) -> Response:
    """Gives the response if it is a success, and otherwise raises HttpError with the likely cause."""
    status = response.status_code
    if not 200 <= status < 300:
        cause = "the token is rate-limited" if is_rate_limit(response) else _REFUSALS.get(status)
        raise HttpError(f"GitHub answered {status}" + (f": {cause}" if cause else ""))
    return response
