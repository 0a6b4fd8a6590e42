"""The real programs that tests run, installed once from conda-forge into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
from pathlib import Path

import rattler

PACKAGES = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd", "prometheus", "kubernetes-helm"]
PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "prometheus", "helm"]
INSTALL_SECONDS = 150


class Unavailable(Exception):
    """The programs can't be had on this machine."""


def find_programs():
    """The folder that holds every one of PROGRAMS."""
    named = os.environ.get("TRIMTAB_TEST_BIN")
    folder = Path(named).resolve() if named else _installed_prefix() / "bin"
    missing = [program for program in PROGRAMS if not (folder / program).exists()]
    if missing:
        raise Unavailable(f"{folder} lacks {', '.join(missing)}")
    return folder


def _installed_prefix():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trimtab"
    prefix = cache / f"programs-{hashlib.sha256(' '.join(PACKAGES).encode()).hexdigest()[:12]}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / "complete").exists():
                asyncio.run(asyncio.wait_for(_install(prefix), INSTALL_SECONDS))
                (prefix / "complete").touch()
    except Exception as error:  # rattler's errors have no common base
        raise Unavailable(f"installing from conda-forge failed: {error!r}") from error
    return prefix


async def _install(prefix):
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
