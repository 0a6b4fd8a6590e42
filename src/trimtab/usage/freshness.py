"""How old the data behind each node's and pod's value is.

An instant query is stamped with the time of its evaluation, and rate(x[5m]) goes on answering for minutes after
the last scrape. So the series that the query reads are asked for their own times.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.objects.usage import Metric
from trimtab.usage import promql
from trimtab.usage.failures import BadQuery, Refused, printable
from trimtab.usage.prometheus_client import PrometheusClient
from trimtab.usage.samples import CLUSTER_ADVICE, CLUSTER_LABEL, NodeIndex, Sample

_ADVICE = "set freshnessQuery to a query that gives the time of each node's newest sample"

_Ages = list[tuple[promql.VectorSelector, dict[str, float]]]
"""For each selector, the age of its newest sample by node or pod."""


@dataclass
class _Evidence:
    ages: _Ages = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The selectors whose age can't be told for each name."""
    clusters: set[str] = field(default_factory=set)


@dataclass
class Freshness:
    stale: dict[str, str] = field(default_factory=dict)
    """The reason, by node or pod."""
    warnings: list[str] = field(default_factory=list)


def staleness(age: float, max_age: float) -> str:
    """Why a sample of this age can't be used, or nothing if it can."""
    if age > max_age:
        return f"its newest sample is stale: {age:.0f}s old, and maxAge is {max_age:g}s"
    if age < -max_age:
        return f"its newest sample is dated {-age:.0f}s in the future"
    return ""


async def check_freshness(
    client: PrometheusClient, metric: Metric, answer: Mapping[str, Sample], index: NodeIndex
) -> Freshness:
    """Judge the nodes in `answer`, by Prometheus's own clock."""
    if metric.freshness_query:
        return await _by_given_query(client, metric, answer, index)
    selectors, labels = promql.current_selectors(metric.query), (*index.labels, "instance")
    if not selectors:
        return Freshness({}, [f"the age of the samples is unknown, as the query reads no current series: {_ADVICE}"])
    found = await _evidence(client, selectors, labels, answer, lambda times: _ages(times, answer, index))
    warnings = [f"the age of {text} is unknown for single nodes: {_ADVICE}" for text in found.unknown]
    return Freshness(_stale(answer, found.ages, metric.max_age), warnings + _mixed_clusters("query", found.clusters))


async def check_pod_freshness(client: PrometheusClient, metric: Metric, pods: Collection[str]) -> Freshness:
    """A few stale pods are worth no warning: a rate outlives every pod that is deleted."""

    def ages_of(times: Sequence[Sample]) -> dict[str, float]:
        newest_last = sorted(times, key=lambda time: time.value)
        return {time.pod: time.evaluated_at - time.value for time in newest_last if time.pod in pods}

    selectors = promql.current_selectors(metric.pod_query)
    found = await _evidence(client, selectors, ("namespace", "pod"), pods, ages_of)
    warnings = [f"the age of {text} is unknown for single pods" for text in found.unknown]
    warnings += _mixed_clusters("podQuery", found.clusters)
    stale = await asyncio.to_thread(_stale, pods, found.ages, metric.max_age)
    if 2 * len(stale) > len(pods):
        example = min(stale)
        warnings.append(f"podQuery has no fresh sample for most pods, such as {printable(example)}: {stale[example]}")
    return Freshness(stale, warnings)


async def _evidence(
    client: PrometheusClient,
    selectors: Iterable[promql.VectorSelector],
    labels: tuple[str, ...],
    names: Collection[str],
    ages_of: Callable[[Sequence[Sample]], dict[str, float]],
) -> _Evidence:
    found = _Evidence()

    def add(selector: promql.VectorSelector, times: Sequence[Sample]) -> None:
        found.clusters.update(filter(None, (time.labels.get(CLUSTER_LABEL) for time in times)))
        ages = ages_of(times)
        if times and not ages:
            # These series have none of the names, but none of them is newer than their newest.
            ages = dict.fromkeys(names, min(time.evaluated_at - time.value for time in times))
            found.unknown.append(printable(selector.text))
        found.ages.append((selector, ages))

    for selector in selectors:
        try:
            times = await client.query(promql.newest_sample_times(selector, (*labels, CLUSTER_LABEL)))
        except BadQuery:
            found.unknown.append(printable(selector.text))
            continue
        await asyncio.to_thread(add, selector, times)
    return found


def _mixed_clusters(setting: str, clusters: Collection[str]) -> list[str]:
    """An answer can't show this: it has summed what has the same name or address in two clusters."""
    if len(clusters) < 2:
        return []
    return [f"{setting} reads series of several clusters ({printable(', '.join(sorted(clusters)))}): {CLUSTER_ADVICE}"]


async def _by_given_query(
    client: PrometheusClient, metric: Metric, answer: Mapping[str, Sample], index: NodeIndex
) -> Freshness:
    times = await client.query(metric.freshness_query)
    ages = _ages(times, answer, index)
    if times and not ages:
        raise Refused(f"no sample gives a time for a node: one is {times[0]}, and one node is {next(iter(answer))}")
    return Freshness(stale=_stale(answer, [(promql.VectorSelector("freshnessQuery"), ages)], metric.max_age))


def _ages(times: Sequence[Sample], answer: Mapping[str, Sample], index: NodeIndex) -> dict[str, float]:
    # A query that joins in the node's name often keeps the exporter's `instance`, which links the two.
    instances: dict[str, list[str]] = {}
    for node, sample in answer.items():
        if "instance" in sample.labels:
            instances.setdefault(sample.labels["instance"], []).append(node)
    ages: dict[str, float] = {}
    for named, time in index.match(times):
        linked = instances.get(time.labels.get("instance", ""), [])
        name = named or (linked[0] if len(linked) == 1 else None)
        if name and math.isfinite(time.value):
            ages[name] = min(ages.get(name, math.inf), time.evaluated_at - time.value)
    return ages


def _stale(names: Iterable[str], evidence: _Ages, max_age: float) -> dict[str, str]:
    """A value is as old as the oldest of its inputs. Prometheus hides a series once a scrape of it fails."""
    stale = {}
    for name in names if evidence else ():
        known = [ages[name] for _, ages in evidence if name in ages]
        gone = [selector for selector, ages in evidence if name not in ages and not (selector.optional and known)]
        if gone:
            stale[name] = f"its value is stale: {printable(gone[0].text)} has no current sample for it"
        elif reason := staleness(max(known), max_age):
            stale[name] = reason
    return stale
