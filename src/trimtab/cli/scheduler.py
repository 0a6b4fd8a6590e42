"""`trimtab scheduler`."""

from typing import Any

import click

from trimtab.cli import options, service_flags
from trimtab.cli.go_flags import CONTEXT_SETTINGS

_EXAMPLES = """\b
Examples:
  trimtab scheduler --dry-run --secure-port=0
  trimtab scheduler --config scheduler.yaml
"""


@click.command("scheduler", context_settings=CONTEXT_SETTINGS, epilog=_EXAMPLES)
@options.config
@service_flags.shared
@service_flags.scheduling
def command(**flags: Any) -> None:
    """Place pods, with the flags and configuration of kube-scheduler.

    Without --config it places the pods whose schedulerName is trimtab.
    """
    from trimtab.cli.service import serve

    serve(flags, schedules=True, deschedules=False)
