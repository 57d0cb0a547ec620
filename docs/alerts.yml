# Prometheus rules for Celery Wire. docs/operating.md says what to do about each alert.
groups:
  # From each worker's --http port.
  - name: celery-wire-workers
    rules:
      - alert: CeleryWireWorkerNotReady
        expr: celery_wire_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot take or settle tasks."
      - alert: CeleryWireTasksFailing
        expr: |
          sum by (task) (rate(celery_wire_tasks_total{outcome="failed"}[10m]))
            / sum by (task) (rate(celery_wire_tasks_total{outcome=~"failed|succeeded"}[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the runs of {{ $labels.task }} fail."
      - alert: CeleryWireFailuresNotKept
        expr: increase(celery_wire_failures_not_kept_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot keep failed tasks."

  # From the dashboard.
  - name: celery-wire-queues
    rules:
      - alert: CeleryWireBrokerDown
        expr: celery_wire_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker cannot be reached."
      - alert: CeleryWireNoWorker
        expr: sum(celery_wire_queue_ready unless celery_wire_queue_paused == 1) > 0 and on () max(celery_wire_workers) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Tasks are waiting, and no worker is running."
      - alert: CeleryWireQueueSlow
        expr: celery_wire_queue_oldest_seconds > 600 unless celery_wire_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A task has waited in {{ $labels.queue }} for over ten minutes."
      # For the queues whose oldest task has no known age.
      - alert: CeleryWireQueueGrowing
        expr: |
          celery_wire_queue_ready > 1000 and deriv(celery_wire_queue_ready[15m]) > 0
            unless celery_wire_queue_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.queue }} keeps growing."
      - alert: CeleryWireQuarantine
        expr: celery_wire_queue_quarantined > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has messages in quarantine."
      - alert: CeleryWireQueuePaused
        expr: celery_wire_queue_paused == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has been paused for two hours."
