"""KubeSchedulerConfiguration, loaded, defaulted and validated."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr, replace

from trimtab.config.decoder import Place, Warnings, decode
from trimtab.config.extenders import Extender, check_extenders, ignored_resources
from trimtab.config.fields import Count, Name, Positive, Section, WholePercent, refuse_repeats
from trimtab.config.go_plugins import missing_plugin
from trimtab.config.plugin_args import PLUGIN_ARGS, LoadAwareArgs
from trimtab.config.plugin_sets import BUILT_IN, EnabledPlugins, default_plugins, is_plugin, resolve_plugins
from trimtab.config.wrappers import candidates, only_one
from trimtab.objects.documents import read_documents
from trimtab.objects.duration import Duration
from trimtab.objects.sources import FilePath, source_name

KIND = "KubeSchedulerConfiguration"
DEFAULT_SCHEDULER = "default-scheduler"


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    scheduler_name: str
    filters: tuple[str, ...]
    """In run order. A third-party plugin enabled at multiPoint is both here and in `scores`."""
    scores: dict[str, int]
    """Each score plugin's weight."""
    pre_enqueue: tuple[str, ...]
    post_filter: tuple[str, ...]
    args: dict[str, Any]
    """A struct for every name in `PLUGIN_ARGS`, enabled or not, and a dict for each third-party plugin."""
    percentage_of_nodes_to_score: int = 0
    """What kube-scheduler would sample; 0 is its adaptive default. Trimtab scores every node."""


class ClientConnection(Section, frozen=True, kw_only=True):
    kubeconfig: str = ""
    qps: float = 50.0
    """Negative means no limit."""
    burst: Count = 100
    accept_content_types: str = ""
    content_type: str = ""

    def __post_init__(self) -> None:
        # Upstream reads 0 as "not set".
        force_setattr(self, "qps", self.qps or 50.0)
        force_setattr(self, "burst", self.burst or 100)


class LeaderElection(Section, frozen=True, kw_only=True):
    leader_elect: bool = True
    lease_duration: Duration = Duration(15)
    renew_deadline: Duration = Duration(10)
    retry_period: Duration = Duration(2)
    resource_lock: str = "leases"
    resource_name: str = ""
    """Never empty once loaded."""
    resource_namespace: str = "kube-system"

    def __post_init__(self) -> None:
        if not self.leader_elect:
            return
        if self.resource_lock != "leases":
            raise ValueError("resourceLock must be leases")
        if not self.lease_duration > self.renew_deadline > 1.2 * self.retry_period > 0:
            raise ValueError("leaseDuration must exceed renewDeadline, and that 1.2 times a positive retryPeriod")


class SchedulerConfig(msgspec.Struct, frozen=True, kw_only=True):
    profiles: tuple[Profile, ...]
    client_connection: ClientConnection = ClientConnection()
    leader_election: LeaderElection = LeaderElection()
    initial_backoff: float = 1.0
    max_backoff: float = 10.0
    extenders: tuple[Extender, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def load_aware(self) -> list[LoadAwareArgs]:
        """The arguments of each profile that enables the plugin."""
        return [profile.args["LoadAware"] for profile in self.profiles if "LoadAware" in profile.scores]

    @property
    def preempts(self) -> bool:
        return any("DefaultPreemption" in profile.post_filter for profile in self.profiles)


class _PluginConfig(Section, frozen=True, kw_only=True):
    name: Name
    args: Any = None


class _WrittenProfile(Section, frozen=True, kw_only=True):
    scheduler_name: Name | None = None
    percentage_of_nodes_to_score: WholePercent | None = None
    plugins: Any = None
    plugin_config: tuple[_PluginConfig, ...] = ()

    def __post_init__(self) -> None:
        refuse_repeats("pluginConfig", (entry.name for entry in self.plugin_config))


class _WrittenConfig(Section, frozen=True, kw_only=True):
    api_version: Literal["kubescheduler.config.k8s.io/v1"]
    kind: str
    profiles: tuple[_WrittenProfile, ...] = ()
    extenders: tuple[Extender, ...] = ()
    client_connection: ClientConnection = ClientConnection()
    leader_election: LeaderElection = LeaderElection()
    percentage_of_nodes_to_score: WholePercent = 0
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    # These only tune the Go program.
    parallelism: Positive = 16
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    delay_cache_until_active: bool = False


def default_profile(name: str) -> Profile:
    return _profile(name, default_plugins(), {}, 0)


def default_scheduler_config(name: str) -> SchedulerConfig:
    profiles = (default_profile(name),)
    return SchedulerConfig(profiles=profiles, leader_election=_with_lease_name(LeaderElection(), profiles))


def load_scheduler_config(path: FilePath) -> SchedulerConfig:
    """Raises InputError, with the file and line, for anything that is wrong or that Trimtab can't honour."""
    found = [place for place in candidates(read_documents(path), KIND) if place["kind"].value == KIND]
    root = only_one(found, source_name(path), KIND, f"expected `kind: {KIND}`, bare or in a ConfigMap")
    written = decode(root, _WrittenConfig)
    with root["extenders"].locating_errors():
        check_extenders(written.extenders)
    if written.pod_max_backoff_seconds < written.pod_initial_backoff_seconds:
        raise root["podInitialBackoffSeconds"].error("must be at most podMaxBackoffSeconds")
    warnings = Warnings()
    profiles = _load_profiles(root["profiles"], written, warnings)
    return SchedulerConfig(
        profiles=profiles,
        client_connection=written.client_connection,
        leader_election=_with_lease_name(written.leader_election, profiles),
        initial_backoff=float(written.pod_initial_backoff_seconds),
        max_backoff=float(written.pod_max_backoff_seconds),
        extenders=written.extenders,
        warnings=warnings.messages,
    )


def _load_profiles(place: Place, config: _WrittenConfig, warnings: Warnings) -> tuple[Profile, ...]:
    profiles: dict[str, Profile] = {}
    for item, written in zip(place.items() or [place.holding({})], config.profiles or [_WrittenProfile()], strict=True):
        if written.scheduler_name is None and len(config.profiles) > 1:
            raise item.error("schedulerName must be set when there are several profiles")
        name = written.scheduler_name or DEFAULT_SCHEDULER
        if name in profiles:
            raise item["schedulerName"].error(f"an earlier profile is also named {name!r}")
        own_percentage = written.percentage_of_nodes_to_score
        percentage = config.percentage_of_nodes_to_score if own_percentage is None else own_percentage
        plugins = resolve_plugins(item["plugins"], warnings)
        args = _load_args(item["pluginConfig"], plugins, warnings)
        profiles[name] = _leave_to_extenders(_profile(name, plugins, args, percentage), config.extenders)
    return tuple(profiles.values())


def _load_args(place: Place, plugins: EnabledPlugins, warnings: Warnings) -> dict[str, Any]:
    args: dict[str, Any] = {}
    for item in place.items():
        name, given = item["name"].value, item["args"]
        if name in PLUGIN_ARGS:
            if given["kind"].value not in (None, f"{name}Args"):
                raise given["kind"].error(f"must be {name}Args")
            args[name] = decode(given.without("apiVersion", "kind"), PLUGIN_ARGS[name])
        elif not is_plugin(name):
            warnings.add(item, f"ignored: {missing_plugin(name, BUILT_IN)}")
        elif name not in BUILT_IN:
            args[name] = decode(given, dict[str, Any])
        elif given.value:
            warnings.add(given, f"ignored: {name} takes no arguments")
        if name in args and name != "GangScheduling" and not any(name in names for names in plugins.at.values()):
            warnings.add(item, f"{name} is configured but not enabled")
    return args


def _profile(name: str, plugins: EnabledPlugins, args: dict[str, Any], percentage: int) -> Profile:
    third_party: dict[str, Any] = {
        each: {} for each in (*plugins.at["filter"], *plugins.weights) if each not in BUILT_IN
    }
    return Profile(
        scheduler_name=name,
        filters=plugins.at["filter"],
        scores=plugins.weights,
        pre_enqueue=plugins.at["preEnqueue"],
        post_filter=plugins.at["postFilter"],
        args={plugin: struct() for plugin, struct in PLUGIN_ARGS.items()} | third_party | args,
        percentage_of_nodes_to_score=percentage,
    )


def _leave_to_extenders(profile: Profile, extenders: Sequence[Extender]) -> Profile:
    """As upstream, the extenders' list takes the place of the profile's own."""
    if not (ignored := ignored_resources(extenders)):
        return profile
    fit = replace(profile.args["NodeResourcesFit"], ignored_resources=ignored)
    return replace(profile, args=profile.args | {"NodeResourcesFit": fit})


def _with_lease_name(election: LeaderElection, profiles: Sequence[Profile]) -> LeaderElection:
    """A second scheduler must not compete for kube-scheduler's lease."""
    replaces_default = any(profile.scheduler_name == DEFAULT_SCHEDULER for profile in profiles)
    return replace(
        election, resource_name=election.resource_name or ("kube-scheduler" if replaces_default else "trimtab")
    )
