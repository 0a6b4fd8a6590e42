"""A real etcd and kube-apiserver on loopback."""

import base64
import http.client
import itertools
import json
import re
import secrets
import select
import shutil
import threading

from tests.support.certificates import Authority
from tests.support.processes import Process, free_ports

# What the API server keeps up by itself, and what it is started with.
_SERVER_KEYS = re.compile(
    r"/registry/(ranges/.*|leases/kube-system/apiserver-.*|services/specs/default/kubernetes|ipaddresses/10\.96\.0\.1)"
)
_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}


class Refused(Exception):
    def __init__(self, request, status, text):
        super().__init__(f"{request}: {status} {text[:800]}")
        self.status = status


class ControlPlane:
    """RBAC is on. `token` and `kubeconfig` belong to an administrator."""

    def __init__(self, binaries, folder, *apiserver_flags):
        self.binaries, self.folder = binaries, folder
        self.authority = Authority(folder)
        self.token = secrets.token_hex(16)
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", {"token": self.token})
        self.etcd = self.apiserver = None
        self._flags = [*self._standard_flags(), *apiserver_flags]
        self._tls = self.authority.client_context()
        self._local = threading.local()

    def __enter__(self):
        try:
            self._start_etcd()
            self.start_apiserver()
            self.apiserver.wait_until(self._has_namespaces)
            self._initial = self._stored()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (self.apiserver, self.etcd):
            if process:
                process.destroy()
        self.hang_up()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)

    def start_apiserver(self, timeout=120):
        self.apiserver = Process([self.binaries / "kube-apiserver", *self._flags], self.folder / "kube-apiserver.log")
        self.apiserver.wait_until(self._ready, timeout=timeout)

    def stop_apiserver(self):
        self.apiserver.destroy()

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def write_kubeconfig(self, path, user, **cluster):
        """`user` and `cluster` are those sections of the file."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority.path), **cluster}
        path.write_text(json.dumps(kubeconfig(cluster, user)))
        return path

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=60)

    def call(self, method, path, body=None, content_type="application/json"):
        """The decoded answer to an administrator's request, or Refused."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        if getattr(self._local, "server", None) is not self.apiserver:
            self.hang_up()
            self._local.server, self._local.connection = self.apiserver, self.connect()
        connection = self._local.connection
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # the server has ended an idle connection
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        except BaseException:
            connection.close()
            raise
        if reply.status >= 300:
            raise Refused(f"{method} {path}", reply.status, text)
        return json.loads(text) if "json" in reply.headers.get("Content-Type", "") else text

    def hang_up(self):
        """Close the calling thread's connection."""
        if connection := getattr(self._local, "connection", None):
            connection.close()

    def compact(self):
        """Make etcd forget its history, so that old continue tokens and resource versions expire."""
        revision = self._etcd("put", key=_encode("/compacted"))["header"]["revision"]
        self._etcd("compaction", revision=revision, physical=True)

    def store(self, entries):
        """Writes (key, bytes) pairs straight into etcd. Do it while the API server is stopped."""
        entries = iter(entries)
        while batch := list(itertools.islice(entries, 100)):
            puts = [{"key": _encode(key), "value": base64.b64encode(value).decode()} for key, value in batch]
            self._etcd("txn", success=[{"requestPut": each} for each in puts])

    def wipe(self):
        """Back to the objects of a new cluster. Deleting in etcd is quick and waits for no finalizer or kubelet."""
        if self.apiserver.poll() is not None:
            self.start_apiserver()
        stored = self._stored()
        added = [key for key in stored if key not in self._initial and not _SERVER_KEYS.fullmatch(key)]
        steps = [{"requestDeleteRange": {"key": _encode(key)}} for key in added]
        for key, value in self._initial.items():
            if key.startswith("/registry/namespaces/") and stored.get(key) != value:
                steps.append({"requestPut": {"key": _encode(key), "value": value}})
        for start in range(0, len(steps), 100):
            self._etcd("txn", success=steps[start : start + 100])

    def _stored(self):
        entries = self._etcd("range", key=_encode("/registry/"), range_end=_encode("/registry0"))["kvs"]
        return {base64.b64decode(entry["key"]).decode(): entry.get("value") for entry in entries}

    def _etcd(self, operation, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=60)
        try:
            connection.request("POST", f"/v3/kv/{operation}", json.dumps(body))
            reply = connection.getresponse()
            answer = json.load(reply)
        finally:
            connection.close()
        assert reply.status == 200, answer
        return answer

    def _ready(self):
        try:
            return self.call("GET", "/readyz")
        except (OSError, Refused, http.client.HTTPException):
            return False

    def _has_namespaces(self):
        return {
            each["metadata"]["name"] for each in self.call("GET", "/api/v1/namespaces")["items"]
        } >= _SYSTEM_NAMESPACES

    def _start_etcd(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        command = [
            self.binaries / "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
        ]
        self.etcd = Process(command, self.folder / "etcd.log")
        self.etcd.wait_for_log("ready to serve client requests")

    def _standard_flags(self):
        certificate, key = self.authority.issue("apiserver")
        _, signing_key = self.authority.issue("service-accounts")
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        return [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.authority.path}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            # These two wait on controllers that most tests do not run.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]


def kubeconfig(cluster, user, name="test"):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


def _encode(key):
    return base64.b64encode(key.encode()).decode()
