"""Instant queries over Prometheus's HTTP API."""

import asyncio
from collections.abc import Mapping
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from trimtab.config.metrics import PrometheusServer
from trimtab.kube.network import describe_failure, proxy_from_environment
from trimtab.usage import promql
from trimtab.usage.credentials import Authorization, Credentials, TlsContexts
from trimtab.usage.failures import BadQuery, Refused, Unreachable, printable
from trimtab.usage.samples import Sample

DEFAULT_TIMEOUT = 30.0
LARGEST_ANSWER = 64 * 2**20
_LONGEST_URL = 4000
_MOST_REDIRECTS = 3
_REDIRECTS = (301, 302, 303, 307, 308)


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False
    """VictoriaMetrics's way to say what Thanos says in a warning."""


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


_decode_series = msgspec.json.Decoder(_Series).decode


class PrometheusClient:
    def __init__(self, server: PrometheusServer, credentials: Credentials) -> None:
        self._server = server
        self._credentials = credentials
        self._tls = TlsContexts(server.access)
        self._timeout = server.access.timeout or DEFAULT_TIMEOUT
        self._name = f"Prometheus at {printable(server.url.partition('?')[0])}"
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    async def query(self, expression: str) -> list[Sample]:
        """Evaluate at Prometheus's own present time, on the series with `matchLabels`. A failure is a TrimtabError."""
        expression = promql.with_matchers(expression, self._server.access.match_labels)
        authorization = await self._credentials.current()
        headers = self._server.access.headers | authorization.headers
        secrets = [*authorization.secrets, *headers.values()]
        try:
            async with asyncio.timeout(self._timeout):
                status, body = await self._send(expression, headers, authorization)
        except TimeoutError:
            raise Unreachable(f"{self._name} timed out after {self._timeout:g}s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            advice = "check the url and trimtab.prometheus.caFile"
            raise Unreachable(f"{self._name} is unreachable: {describe_failure(error)}: {advice}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"{self._name} is unreachable: {describe_failure(error)}") from None
        except ValueError:
            raise Unreachable(f"{self._name} is unreachable: its url, or one it redirects to, is not valid") from None
        if status in (401, 403):
            said = _quote(_plain_text(body), secrets)
            raise Unreachable(f"{self._name} denied access (HTTP {status}) with {authorization.origin}{said}")
        return await asyncio.to_thread(lambda: self._samples(self._reply(status, body, secrets)))

    async def _send(
        self, expression: str, headers: Mapping[str, str], authorization: Authorization
    ) -> tuple[int, bytes]:
        base = URL(self._server.url)
        url = base.with_path(f"{base.raw_path.rstrip('/')}/api/v1/query", encoded=True).with_query(base.query)
        # GET where it fits: an authorising proxy such as kube-rbac-proxy takes a POST for a write.
        # A signature over a body, unlike one over a url, does not depend on how each side escapes the query.
        as_get, sign = url.update_query(query=expression), authorization.sign
        if len(str(as_get)) <= _LONGEST_URL and not sign:
            method, url, form = "GET", as_get, b""
        else:
            method, form = "POST", urlencode({"query": expression}).encode()
            headers = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        for _ in range(_MOST_REDIRECTS + 1):
            async with self._session.request(
                method,
                url,
                data=form or None,
                headers={**headers, **sign(method, url, form)} if sign else headers,
                ssl=self._tls.current() if url.scheme == "https" else True,
                proxy=proxy_from_environment(url),
                allow_redirects=False,
            ) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return response.status, await self._read(response)
                url = url.join(URL(response.headers["Location"]))
            if (url.scheme, url.host, url.port) != (base.scheme, base.host, base.port):
                elsewhere = printable(f"{url.scheme}://{url.host}:{url.port}")
                raise Unreachable(f"{self._name} redirects to {elsewhere}, which is not followed: check the url")
        raise Unreachable(f"{self._name} redirects too many times")

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_chunked(2**16):
            body += chunk
            if len(body) > LARGEST_ANSWER:
                raise Refused(f"the answer is too large (over {LARGEST_ANSWER >> 20} MiB): aggregate it in the query")
        return bytes(body)

    def _reply(self, status: int, body: bytes, secrets: list[str]) -> _Reply:
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            problem = "did not answer with the JSON of its query API" if status == 200 else f"answered HTTP {status}"
            advice = ". Check the url and its path prefix" if status in (200, 404) else ""
            raise Unreachable(f"{self._name} {problem}{_quote(_plain_text(body), secrets)}{advice}") from None
        if reply.error_type in ("bad_data", "execution"):
            raise BadQuery(f"Prometheus rejected it{_quote(reply.error, secrets)}")
        if status != 200 or reply.status != "success":
            raise Unreachable(f"{self._name} failed (HTTP {status}){_quote(reply.error, secrets)}")
        # Some releases list mere hints, such as a counter's odd name, among the warnings.
        warnings = [warning for warning in reply.warnings or () if not warning.startswith("PromQL info:")]
        if warnings or reply.is_partial:
            raise Refused(f"the answer may be partial{_quote('; '.join(warnings), secrets)}")
        return reply

    @staticmethod
    def _samples(reply: _Reply) -> list[Sample]:
        """One series at a time, since a single call to decode would hold the GIL throughout."""
        if reply.data is None or reply.data.result_type != "vector":
            kind = printable(reply.data.result_type, 20) if reply.data else "nothing"
            raise Refused(f"the answer's type is {kind}, but it must be an instant vector")
        try:
            result = map(_decode_series, msgspec.json.decode(reply.data.result, type=list[msgspec.Raw] | None) or ())
            return [Sample(series.metric, series.value[0], float(series.value[1])) for series in result]
        except (msgspec.DecodeError, ValueError):
            raise Refused("the answer holds samples that are not plain numbers") from None


def _plain_text(body: bytes) -> str:
    text = body.decode(errors="replace").strip()
    return "" if text.startswith(("<", "{")) else text


def _quote(text: str, secrets: list[str]) -> str:
    """A server's own words, less any credential that it echoes."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "<hidden>")
    return f": {printable(text)}" if text else ""
