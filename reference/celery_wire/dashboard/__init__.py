"""The web page of `celery-wire dashboard`. `server.py` puts its parts together."""
