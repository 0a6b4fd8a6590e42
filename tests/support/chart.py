"""The Helm chart, through the real helm."""

import json
import os
import subprocess
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE = "trimtab-system"


class HelmError(Exception):
    pass


class Helm:
    """The release is `trimtab` in NAMESPACE. Without a `kubeconfig` it can only render."""

    def __init__(self, binaries, folder, kubeconfig=os.devnull):
        self._program, self._values = binaries / "helm", folder / "values.json"
        self._env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig)}

    def render(self, **values):
        return [found for found in yaml.load_all(self._run(values, "template"), yaml.CSafeLoader) if found]

    def install(self, **values):
        self._run(values, "upgrade", "--install", "--create-namespace")

    def _run(self, values, *words):
        self._values.write_text(json.dumps(values))
        command = [self._program, *words, "trimtab", DEPLOY / "helm/trimtab", "-n", NAMESPACE, "-f", self._values]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        if done.returncode:
            raise HelmError(done.stderr)
        return done.stdout


def only(objects, kind, name="trimtab"):
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def pod_template(workload):
    spec = workload["spec"]
    return (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]
