from celery_wire.cli import main

main(prog_name="celery-wire")
