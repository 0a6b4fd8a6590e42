import pytest
import yaml

from trimtab.config.policy import load_policy
from trimtab.config.scheduler import load_scheduler_config


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Save text, or a value as YAML, in a file called `f`."""
    monkeypatch.chdir(tmp_path)

    def write(content):
        (tmp_path / "f").write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return "f"

    return write


@pytest.fixture
def policy_with(write):
    """Load a policy that enables one strategy."""

    def policy_with(name, args=None, *, point="deschedule", evictor=None, **top):
        configs = [{"name": name, "args": args}, {"name": "DefaultEvictor", "args": evictor}]
        profile = {"name": "p", "pluginConfig": configs, "plugins": {point: {"enabled": [name]}}}
        head = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
        return load_policy(write({**head, "profiles": [profile], **top}))

    return policy_with


@pytest.fixture
def scheduler_with(write):
    def scheduler_with(**fields):
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        return load_scheduler_config(write(head | fields))

    return scheduler_with
