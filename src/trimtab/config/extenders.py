"""The settings of the scheduler's HTTP extenders."""

from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec

from trimtab.config.fields import Section, refuse_repeats, require_qualified_names
from trimtab.objects.duration import Duration
from trimtab.objects.pod import Pod

DEFAULT_TIMEOUT = Duration(5)


class ExtenderTls(Section, frozen=True, kw_only=True):
    """Each `_data` field holds PEM, decoded from the file's base64, and wins over its `_file`."""

    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""

    def __post_init__(self) -> None:
        if self.insecure and (self.ca_file or self.ca_data):
            raise ValueError("insecure can't be combined with caFile or caData")

    def __repr__(self) -> str:
        return "ExtenderTls(<hidden>)"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return []


class ManagedResource(Section, frozen=True, kw_only=True):
    name: str
    ignored_by_scheduler: bool = False

    def __post_init__(self) -> None:
        require_qualified_names("name", [self.name])
        if "/" not in self.name or "kubernetes.io/" in self.name or self.name.startswith("requests."):
            raise ValueError(f"{self.name!r} is not an extended resource, such as example.com/gpu")


class Extender(Section, frozen=True, kw_only=True):
    url_prefix: str
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    enable_https: bool = msgspec.field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls | None = None
    http_timeout: Duration = DEFAULT_TIMEOUT
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        url = urlsplit(self.url_prefix)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("urlPrefix must look like http://host:port/path")
        if self.prioritize_verb and self.weight < 1:
            raise ValueError("an extender with a prioritizeVerb needs a weight of at least 1")
        if self.http_timeout < 0:
            raise ValueError("httpTimeout can't be negative")
        # Upstream reads 0 as "not set".
        msgspec.structs.force_setattr(self, "http_timeout", self.http_timeout or DEFAULT_TIMEOUT)

    def concerns(self, pod: Pod) -> bool:
        """One that manages no resource is asked about every pod."""
        containers = (*pod.spec.containers, *pod.spec.init_containers)
        named = {name for c in containers for name in (*(c.resources.requests or ()), *(c.resources.limits or ()))}
        return not self.managed_resources or any(each.name in named for each in self.managed_resources)


def check_extenders(extenders: Sequence[Extender]) -> None:
    if sum(bool(extender.bind_verb) for extender in extenders) > 1:
        raise ValueError("only one extender can have a bindVerb")
    refuse_repeats("managedResources", (each.name for extender in extenders for each in extender.managed_resources))


def ignored_resources(extenders: Sequence[Extender]) -> tuple[str, ...]:
    managed = (each for extender in extenders for each in extender.managed_resources)
    return tuple(each.name for each in managed if each.ignored_by_scheduler)
