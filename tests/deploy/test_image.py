"""What can be checked of the image without a container engine."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from tests.support.chart import DEPLOY


def test_the_entry_point_passes_on_arguments_and_the_exit_status(tmp_path):
    command = [DEPLOY / "descheduler", "--policy-config-file", tmp_path / "no such policy.yaml", "--v=3"]
    env = {"PATH": str(Path(sys.executable).parent), "KUBECONFIG": os.devnull}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "no such policy.yaml" in done.stderr


def test_the_build_context_holds_all_that_the_build_reads():
    root = DEPLOY.parent
    kept = {line[1:] for line in (root / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    assert kept >= {"pyproject.toml", project["readme"], "constraints.txt", "src", "deploy/descheduler"}
    assert all((root / path).exists() for path in kept)
    assert yaml.safe_load((DEPLOY / "helm/trimtab/Chart.yaml").read_text())["appVersion"] == project["version"]
