"""The read-only commands, run in this process on manifests."""

import itertools
import json
from pathlib import Path

from click.testing import CliRunner

from tests.support.engine import low, policy_document
from trimtab.cli.main import group

EXAMPLES = Path(__file__).parents[2] / "examples"
_numbers = itertools.count()


class Commands:
    def __init__(self, folder):
        self.folder = folder

    def file(self, content):
        """A list of manifests, or one document."""
        path = self.folder / f"file-{next(_numbers)}.json"
        listed = {"apiVersion": "v1", "kind": "List", "items": content} if isinstance(content, list) else content
        path.write_text(json.dumps(listed))
        return path

    def run(self, *words, status=0, stdin=None):
        """A word that is a list or a dict is saved, and stands for its file. No real cluster can be found."""
        arguments = [str(self.file(word) if isinstance(word, list | dict) else word) for word in words]
        env = {"KUBECONFIG": str(self.folder / "none"), "KUBERNETES_SERVICE_HOST": None}
        result = CliRunner().invoke(group, arguments, input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, status=0):
        return json.loads(self.run(*words, "-o", "json", status=status).stdout)

    def refusal(self, *words):
        result = self.run(*words, status=2)
        assert result.stdout == ""
        return result.stderr


def bindings(plan):
    return {each["pod"].partition("/")[2]: each["node"] for each in plan["bindings"]}


def config_document(*profiles, **settings):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return {**header, "profiles": list(profiles), **settings}


def measured_policy(url, query="node_load"):
    """Hot above 60% of the node query."""
    usage = {"source": "Prometheus", "prometheus": {"query": query}}
    strategy = low({"MetricResource": 30}, {"MetricResource": 60}, metricsUtilization=usage)
    return policy_document(strategy, metricsProviders=[{"source": "Prometheus", "prometheus": {"url": url}}])
