rule_files:
  - alerts.yml

tests:
  - name: 429s above 0.1% of all replicas' requests fire after ten minutes
    interval: 1m
    input_series:
      - series: planlimit_decisions_total{job="api", instance="a", limiter="default", outcome="allowed"}
        values: 0+9980x20
      - series: planlimit_decisions_total{job="api", instance="a", limiter="default", outcome="rate_limit_exceeded"}
        values: 0+10x20
      - series: planlimit_decisions_total{job="api", instance="b", limiter="default", outcome="daily_limit_exceeded"}
        values: 0+10x20
    alert_rule_test:
      - alertname: PlanlimitTooManyRequests
        eval_time: 9m
      - alertname: PlanlimitTooManyRequests
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: api, limiter: default, severity: warning}
            exp_annotations:
              summary: Limiter default answers 0.2% of requests with a 429.

  - name: fewer 429s, other refusals and a shadow's do not fire
    interval: 1m
    input_series:
      - series: planlimit_decisions_total{job="api", limiter="default", outcome="allowed"}
        values: 0+9891x20
      - series: planlimit_decisions_total{job="api", limiter="default", outcome="rate_limit_exceeded"}
        values: 0+9x20
      - series: planlimit_decisions_total{job="api", limiter="default", outcome="quota_exceeded"}
        values: 0+100x20
      - series: planlimit_decisions_total{job="api", limiter="shadow:proposed", outcome="rate_limit_exceeded"}
        values: 0+5000x20
    alert_rule_test:
      - alertname: PlanlimitTooManyRequests
        eval_time: 15m

  - name: store errors fire while they last
    interval: 1m
    input_series:
      - series: planlimit_store_errors_total{job="api", limiter="default"}
        values: 0+5x10 50x10
      - series: planlimit_store_errors_total{job="api", limiter="shadow:proposed"}
        values: 0+5x20
    alert_rule_test:
      - alertname: PlanlimitStoreErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: api, limiter: default, severity: critical}
            exp_annotations:
              summary: The store of limiter default is failing. The service's log has the cause.
      - alertname: PlanlimitStoreErrors
        eval_time: 15m

  - name: one blip of the store does not fire
    interval: 1m
    input_series:
      - series: planlimit_store_errors_total{job="api", limiter="default"}
        values: 0 0 9x10
    alert_rule_test:
      - {alertname: PlanlimitStoreErrors, eval_time: 3m}
      - {alertname: PlanlimitStoreErrors, eval_time: 4m}
      - {alertname: PlanlimitStoreErrors, eval_time: 5m}

  - name: an outage behind failover fires while it lasts, and a blip does not
    interval: 1m
    input_series:
      - series: planlimit_degraded_total{job="api", limiter="default"}
        values: 0+500x10 5000x10
      - series: planlimit_degraded_total{job="api", limiter="blip"}
        values: 0 0 9x20
    alert_rule_test:
      - alertname: PlanlimitDegraded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: api, limiter: default, severity: critical}
            exp_annotations:
              summary: Limiter default cannot reach its store, so limits are not exact. A replica that is killed now loses what it has served.
      - alertname: PlanlimitDegraded
        eval_time: 15m
