"""Child processes with logs, which never outlive the tests."""

import shutil
import socket
import subprocess

from tests.support.waiting import eventually

# On Linux the kernel then kills the child even when pytest itself is killed.
_DIE_WITH_PARENT = [setpriv, "--pdeathsig", "KILL"] if (setpriv := shutil.which("setpriv")) else []


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def free_port():
    return free_ports(1)[0]


class Process(subprocess.Popen):
    """A program whose output goes to `log_path`. Start it from a thread that lives as long as it should."""

    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "ab") as log:
            words = [*_DIE_WITH_PARENT, *map(str, command)]
            super().__init__(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_until(self, check, timeout=60):
        """Like `eventually`, but fails at once, with the log, if the program ends first."""

        def check_while_alive():
            ended = self.poll() is not None
            result = check()
            if ended and not result:
                raise RuntimeError(f"{self.log_path.stem} ended with {self.returncode}:\n{self.log()[-3000:]}")
            return result

        return eventually(check_while_alive, timeout, what=f"{self.log_path.stem} (see {self.log_path})")

    def wait_for_log(self, text, timeout=60):
        self.wait_until(lambda: text in self.log(), timeout)

    def stop(self, timeout=30):
        """SIGTERM, then the exit status."""
        self.terminate()
        return self.wait(timeout)

    def destroy(self):
        self.kill()
        self.wait()
