import pytest
from rich.pretty import pretty_repr

from trimtab.config.metrics import (
    AuthToken,
    BasicAuth,
    MetricSettings,
    PrometheusAccess,
    PrometheusServer,
    SecretReference,
    Smoothing,
)

TOKEN = AuthToken(secret_reference=SecretReference(namespace="a", name="b"))


@pytest.mark.parametrize(
    ("name", "settings", "resource"),
    [
        ("MetricResource", {"query": "instance:node_cpu:ratio"}, "cpu"),
        ("MetricResource", {"query": "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"}, "memory"),
        ("MetricResource", {"query": 'load{pool="memory"} # memory'}, "cpu"),
        ("MetricResource", {"query": "load", "pod_query": "container_memory_working_set_bytes"}, "memory"),
        ("MetricResource", {"query": "load", "unit": "bytes"}, "memory"),
        ("memoryLoad", {"query": "load"}, "memory"),
        ("memoryLoad", {"query": "load", "resource": "cpu"}, "cpu"),
        ("memory", {}, "memory"),
    ],
)
def test_the_resource_follows_from_the_unit_the_name_or_the_queries(name, settings, resource):
    assert MetricSettings(**settings).to_metric(name).resource == resource


def test_settings_join_the_query_of_the_strategy():
    settings = MetricSettings(pod_query="pods", max_age=30, smoothing=Smoothing(window=600, percentile=90))
    metric = settings.to_metric("MetricResource", source="Prometheus", query="nodes\n")
    assert (metric.source, metric.query, metric.pod_query) == ("Prometheus", "nodes", "pods")
    assert (metric.max_age, metric.window, metric.percentile) == (30, 600, 90)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: MetricSettings(unit="bytes", resource="cpu"), "does not measure"),
        (lambda: MetricSettings(source="KubernetesMetrics", query="a"), "need the source Prometheus"),
        (lambda: MetricSettings(target=700), "percentage"),
        (lambda: MetricSettings(pod_query="a").to_metric("cpu"), "needs a query"),
        (lambda: MetricSettings().to_metric("disk"), "needs a query"),
        (lambda: Smoothing(window=60, percentile=0.95), "such as 95"),
        (lambda: SecretReference(name="a"), "both namespace and name"),
        (lambda: BasicAuth(username="a"), "passwordFile"),
        (lambda: PrometheusAccess(cert_file="a"), "keyFile"),
        (lambda: PrometheusAccess(headers={"X-Key": "hunter2\n"}), "line break"),
        (lambda: PrometheusAccess(token_file="a", headers={"authorization": "hunter2"}), "only one of"),
        (lambda: PrometheusServer(url="prometheus:9090"), "must look like"),
        (lambda: PrometheusServer(url="http://a:hunter2@b"), "use basicAuth"),
        (lambda: PrometheusServer(url="http://a", auth_token=TOKEN, access=PrometheusAccess(token_file="a")), "only"),
    ],
)
def test_a_bad_setting_is_refused_without_quoting_a_secret(build, words):
    with pytest.raises(ValueError, match=words) as caught:
        build()
    assert "hunter2" not in str(caught.value)


def test_header_values_are_in_no_repr():
    server = PrometheusServer(url="http://a", access=PrometheusAccess(headers={"X-Key": "hunter2"}))
    assert "hunter2" not in repr(server) + pretty_repr(server)
