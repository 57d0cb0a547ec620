# For `promtool test rules`. Each alert fires for one series, and not for the others beside it.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'celery_wire_ready{instance="a"}', values: 0+0x9}
      - {series: 'celery_wire_ready{instance="b"}', values: 1 0 0 1+0x6}
    alert_rule_test:
      - alertname: CeleryWireWorkerNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The worker a cannot take or settle tasks."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_tasks_total{task="a", outcome="failed"}', values: 0+5x20}
      - {series: 'celery_wire_tasks_total{task="a", outcome="succeeded"}', values: 0+5x20}
      - {series: 'celery_wire_tasks_total{task="b", outcome="failed"}', values: 0+1x20}
      - {series: 'celery_wire_tasks_total{task="b", outcome="succeeded"}', values: 0+99x20}
    alert_rule_test:
      - alertname: CeleryWireTasksFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, task: a}
            exp_annotations: {summary: "Over a tenth of the runs of a fail."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_failures_not_kept_total{instance="a"}', values: 0 0 1 1}
      - {series: 'celery_wire_failures_not_kept_total{instance="b"}', values: 7+0x3}
    alert_rule_test:
      - alertname: CeleryWireFailuresNotKept
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The worker a cannot keep failed tasks."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_broker_up', values: 1 0+0x4}
    alert_rule_test:
      - alertname: CeleryWireBrokerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The broker cannot be reached."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_queue_ready{queue="a"}', values: 3+0x20}
      - {series: 'celery_wire_workers', values: 0+0x20}
    alert_rule_test:
      - alertname: CeleryWireNoWorker
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Tasks are waiting, and no worker is running."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_queue_oldest_seconds{queue="a"}', values: 700+60x9}
      - {series: 'celery_wire_queue_oldest_seconds{queue="b"}', values: 700+60x9}
      - {series: 'celery_wire_queue_paused{queue="b"}', values: 1+0x9}
    alert_rule_test:
      - alertname: CeleryWireQueueSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "A task has waited in a for over ten minutes."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_queue_ready{queue="a"}', values: 2000+10x30}
      - {series: 'celery_wire_queue_ready{queue="b"}', values: 9000-10x30}
    alert_rule_test:
      - alertname: CeleryWireQueueGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "The backlog of a keeps growing."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_queue_quarantined{queue="a"}', values: 1 1}
      - {series: 'celery_wire_queue_quarantined{queue="b"}', values: 0 0}
    alert_rule_test:
      - alertname: CeleryWireQuarantine
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "a has messages in quarantine."}

  - interval: 1m
    input_series:
      - {series: 'celery_wire_queue_paused{queue="a"}', values: 1+0x130}
      - {series: 'celery_wire_queue_paused{queue="b"}', values: 0+0x60 1+0x69}
    alert_rule_test:
      - alertname: CeleryWireQueuePaused
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "a has been paused for two hours."}
