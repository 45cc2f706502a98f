"""The `botorch-bed` command."""

from botorch_bed.cli.commands import app, main

__all__ = ["app", "main"]
