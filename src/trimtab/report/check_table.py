"""The outcome of `check`, for people."""

from trimtab.report.page import Page
from trimtab.report.results import Access, Check
from trimtab.report.text import counted


def write_check(page: Page, check: Check) -> None:
    for file in check.files:
        if file.error:
            page.heading(f"{file.file}: not valid")
            continue
        warnings = f", with {counted(len(file.warnings), 'warning')}" if file.warnings else ""
        page.heading(f"{file.file}: a valid {file.kind}{warnings}")
        for part in file.enabled:
            page.line(part, "  - ")
        if file.v1alpha2:
            page.heading("# The same policy as descheduler/v1alpha2")
            page.verbatim(file.v1alpha2)
    if check.cluster:
        _write_access(page, check.cluster)


def _write_access(page: Page, access: Access) -> None:
    page.heading(f"Kubernetes {access.version} at {access.server}, with {counted(access.nodes, 'node')}")
    if not access.denied:
        page.line("These credentials can see and do all that is needed.", "  ")
    rows = ([", ".join(each.verbs), each.resource, each.cost] for each in access.denied)
    page.table("These credentials can't", ["DO", "ON", "SO"], rows)
    samples = (
        [each.metric, each.source, f"{each.nodes:,}", f"{each.pods:,}", each.error or "; ".join(each.remarks) or "fine"]
        for each in access.metrics
    )
    page.table("Metrics", ["METRIC", "SOURCE", "NODES", "PODS", "RESULT"], samples)
