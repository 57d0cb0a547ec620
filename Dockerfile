# The conformance suite with its brokers. docs/ci.md says how to add an adapter's toolchain.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# HOME is one that any user can write to, since `docker run --user` can name any id.
ENV PATH=/opt/celery-conform/bin:$PATH XDG_CACHE_HOME=/var/cache/conformance HOME=/tmp

COPY . /usr/src/celery-wire
# os._exit, because the installer's threads can abort a Python that shuts down right after it.
RUN python3 -m venv /opt/celery-conform \
    && pip install --no-cache-dir "/usr/src/celery-wire[conformance]" dumb-init==1.2.5.post1 \
    && python -c "import os; from celery_conform.servers.install import installed; \
        installed('redis'); installed('rabbitmq'); os._exit(0)" \
    && rm -rf "$XDG_CACHE_HOME/rattler" \
    && chmod 1777 "$XDG_CACHE_HOME" "$XDG_CACHE_HOME/celery-conform"

WORKDIR /work
# Cases kill workers, and process 1 has to reap the children that those leave.
ENTRYPOINT ["dumb-init", "--single-child", "celery-conform"]
CMD ["--help"]
