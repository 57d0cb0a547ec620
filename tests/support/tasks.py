"""Tasks that can be registered on our app and on Celery's alike."""


class OutOfStock(Exception):
    pass


def register(app, journal, **options):
    @app.task(name="echo", **options)
    def echo(value):
        return value

    @app.task(name="fail", **options)
    def fail(*args):
        raise OutOfStock(*args)

    @app.task(name="record", bind=True, **options)
    def record(self, token):
        journal.record(token, **_facts(self.request))
        return token

    @app.task(name="hold", bind=True, **options)
    def hold(self, token):
        journal.record(token, **_facts(self.request))
        journal.hold(token)
        return token

    @app.task(name="retry_once", bind=True, **options)
    def retry_once(self):
        if not self.request.retries:
            raise self.retry(countdown=0)
        return self.request.retries


def _facts(request):
    return {"id": request.id, "retries": request.retries, "worker": request.hostname}
