import sys

import pytest

from tests.support.certificates import Authority
from tests.support.collector import collecting
from trimtab.controllers.monitoring.tracing import tracing
from trimtab.controllers.options import ServingOptions
from trimtab.errors import InputError


def trace_once(**flags):
    with tracing(ServingOptions(secure_port=0, **flags)) as span, span("work", {}):
        pass


@pytest.mark.parametrize(("rate", "names"), [(1, ["work"]), (0, [])])
def test_sampled_spans_reach_a_collector_over_tls(tmp_path, rate, names):
    authority = Authority(tmp_path)
    with collecting(authority.issue("collector")) as collector:
        address, trusted = collector.address, str(authority.path)
        trace_once(otel_collector_endpoint=address, otel_transport_ca_cert=trusted, otel_sample_rate=rate)

    assert [span.name for span in collector.spans] == names


def test_without_the_extra_the_error_says_how_to_get_it_unless_traces_may_be_dropped(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with collecting() as collector:
        with pytest.raises(InputError, match=r"pip install 'trimtab\[otel\]'"):
            trace_once(otel_collector_endpoint=collector.address)
        trace_once(otel_collector_endpoint=collector.address, otel_fallback_no_op_on_error=True)

    assert "going on without traces" in caplog.text
    assert collector.spans == []


@pytest.mark.parametrize(("file", "words"), [(__file__, "no PEM certificate"), (f"{__file__}.no", "No such file")])
def test_a_bad_authority_is_named(file, words):
    with collecting() as collector, pytest.raises(InputError, match=words):
        trace_once(otel_collector_endpoint=collector.address, otel_transport_ca_cert=file)
