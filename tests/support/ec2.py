"""moto's EC2 server on loopback, and an environment in which boto3 can reach nothing else."""

import http.client
import os
import sys

from tests.support.processes import Process, free_port

REGION, ZONE = "eu-west-1", "eu-west-1a"
SECRET = "made-up-secret"


def confine_aws(monkeypatch, url):
    """Child processes inherit it."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_REGION": REGION,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


class Ec2Server:
    def __init__(self, folder):
        self._port, self._folder = free_port(), folder
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self._port]
        env = {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        self._process = Process(command, self._folder / "moto.log", env)
        self._process.wait_for_log("Running on")
        return self

    def __exit__(self, *_):
        self._process.destroy()

    def empty_account(self):
        """Call it after `confine_aws`."""
        import boto3

        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        connection.request("POST", "/moto-api/reset")
        assert connection.getresponse().status == 200
        connection.close()
        return Account(boto3.client("ec2", REGION, endpoint_url=self.url))


class Account:
    def __init__(self, client):
        self.client = client

    def launch(self, state="running", **more):
        """The instance as EC2 first describes it."""
        (instance,) = self.client.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, **more)["Instances"]
        if state != "running":
            act = {"stopped": self.client.stop_instances, "terminated": self.client.terminate_instances}[state]
            act(InstanceIds=[instance["InstanceId"]])
        return instance

    def provider_id(self, state="running"):
        """That of a new instance."""
        return f"aws:///{ZONE}/{self.launch(state)['InstanceId']}"


def unknown_id(number=0, zone=ZONE):
    """The provider ID of an instance that EC2 has long forgotten."""
    return f"aws:///{zone}/i-{number:017x}"
