"""URLs, proxies and plain words for network failures."""

import base64
import ipaddress
import os
import socket
import ssl
import zlib

import aiohttp
from yarl import URL

from trimtab.errors import InputError


class NotHttpError(OSError):
    pass


def parse_url(text: str, what: str, default_scheme: str = "https") -> URL:
    """Errors do not quote the text, which may hold a password."""
    try:
        url = URL(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
        valid = bool(url.host) and " " not in text.strip()
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"{what} is not a valid URL")
    if url.scheme not in ("http", "https"):
        raise InputError(f"{what} has the scheme {url.scheme}, but only http and https are supported")
    return url


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def proxy_from_environment(url: URL) -> URL | None:
    """As Go decides: never for loopback, and NO_PROXY may hold address ranges, which Python's own rule ignores."""
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = _environment(variable)
    exceptions = ["localhost", "127.0.0.0/8", "::1", *_environment("NO_PROXY").lower().split(",")]
    if not proxy or any(_covers(exception.strip(), url) for exception in exceptions):
        return None
    return parse_url(proxy, variable, "http")


def _environment(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(exception: str, url: URL) -> bool:
    host = url.host or ""
    for pattern in (exception, exception.removesuffix(f":{url.port}").strip("[]")):
        try:
            return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
        except ValueError:
            if pattern in ("*", host) or (pattern and host.endswith("." + pattern.lstrip("*."))):
                return True
    return False


def describe_failure(error: BaseException) -> str:
    """aiohttp's own messages are long, and some quote the proxy's URL with its password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return describe_failure(error.certificate_error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its TLS certificate is not trusted ({getattr(error, 'verify_message', 'verification failed')})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"no connection to the proxy {error.host}:{error.port} ({describe_failure(error.os_error)})"
    if isinstance(error, aiohttp.ClientConnectorError):
        return describe_failure(error.os_error)
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "its name does not resolve"
    if isinstance(error, OSError) and error.errno and error.errno > 1:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ClientResponseError | NotHttpError | zlib.error):
        return "its answer is not valid HTTP"
    return "the connection was closed"
