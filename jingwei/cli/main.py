"""The entry point."""

import click

from jingwei.cli import doctor, reading, serve, serving, sessions, turns


@click.group(
    commands=[
        serve.serve,
        *serving.COMMANDS,
        *turns.COMMANDS,
        *sessions.COMMANDS,
        *reading.COMMANDS,
        doctor.doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 completed or waiting; 1 stopped, cancelled or refused; 2 bad usage.",
)
@click.version_option(package_name="jingwei-runtime", message="jingwei %(version)s")
def main() -> None:
    """Bounded, durable agents for small and local language models."""
