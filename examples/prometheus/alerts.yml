groups:
  - name: planlimit
    rules:
      # These outcomes are the 429s of the default format. With ExpandFormat,
      # add quota_exceeded and not_allowed_by_plan. A shadow refuses nobody.
      - alert: PlanlimitTooManyRequests
        expr: |
          sum by (job, limiter) (rate(planlimit_decisions_total{limiter!~"shadow:.*", outcome=~"rate_limit_exceeded|daily_limit_exceeded|concurrency_limit_exceeded"}[5m]))
            /
          sum by (job, limiter) (rate(planlimit_decisions_total[5m]))
            > 0.001
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Limiter {{ $labels.limiter }} answers {{ $value | humanizePercentage }} of requests with a 429."

      # Each error is a 503. The wait outlasts the range, so one blip wakes nobody.
      - alert: PlanlimitStoreErrors
        expr: sum by (job, limiter) (rate(planlimit_store_errors_total{limiter!~"shadow:.*"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "The store of limiter {{ $labels.limiter }} is failing. The service's log has the cause."

      # Behind failover an outage gives no 503s, so only this shows it.
      - alert: PlanlimitDegraded
        expr: sum by (job, limiter) (rate(planlimit_degraded_total{limiter!~"shadow:.*"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Limiter {{ $labels.limiter }} cannot reach its store, so limits are not exact. A replica that is killed now loses what it has served."
