"""Reads the health and the metrics of a program on loopback."""

import contextlib
import http.client
import ssl

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import free_port


class Endpoint:
    """Pass `flags` to the program. `token` is sent when metrics are read."""

    def __init__(self, token=None):
        self.port, self.token = free_port(), token
        self.flags = (f"--secure-port={self.port}", "--bind-address=127.0.0.1")

    def get(self, path, token=None, *, certificate=None, trusting=None, method="GET"):
        """The status and the text, or None twice if nothing listens."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if trusting:
            tls.load_verify_locations(trusting)
        else:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # as a kubelet probes
        if certificate:
            tls.load_cert_chain(*certificate)
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=tls, timeout=30)) as link:
            try:
                link.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
            except ConnectionRefusedError:
                return None, None
            reply = link.getresponse()
            return reply.status, reply.read().decode()

    def status(self, path, token=None, **more):
        return self.get(path, token, **more)[0]

    def families(self):
        status, text = self.get("/metrics", self.token)
        assert status == 200, text
        return {family.name: family for family in text_string_to_metric_families(text)}

    def total(self, name, /, **labels):
        """The sum of the series that have these labels."""
        samples = (sample for family in self.families().values() for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
