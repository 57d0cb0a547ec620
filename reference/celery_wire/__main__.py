"""`python -m celery_wire`, which is the `celery-wire` command."""

from celery_wire.cli.main import main

main(prog_name="celery-wire")
