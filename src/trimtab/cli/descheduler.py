"""`trimtab descheduler`."""

from typing import Any

import click

from trimtab.cli import options, service_flags
from trimtab.cli.go_flags import CONTEXT_SETTINGS

_EXAMPLES = """\b
Examples:
  trimtab descheduler --policy-config-file policy.yaml --dry-run
  trimtab descheduler --policy-config-file policy.yaml --steer=taint --descheduling-interval=5m
"""


@click.command("descheduler", context_settings=CONTEXT_SETTINGS, epilog=_EXAMPLES)
@service_flags.descheduling
@options.config
@service_flags.shared
@service_flags.telemetry
def command(**flags: Any) -> None:
    """Move pods, with the flags and policy of the descheduler, checking where each one will land.

    It makes one cycle unless --descheduling-interval is set. --config says how the scheduler of the cluster is set up.
    """
    from trimtab.cli.service import serve

    serve(flags, schedules=False, deschedules=True)
