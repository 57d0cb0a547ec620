from celery_wire.cli.main import main

main(prog_name="celery-wire")
