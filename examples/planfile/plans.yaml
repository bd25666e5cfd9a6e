# yaml-language-server: $schema=../../docs/plans.schema.json
free:
  limits:
    - {max: 20, per: second, per_key: true}
    - {max: 1000, per: month}
growth:
  max_batch: 1000
  limits:
    - {max: 100, per: second, per_key: true}
    - {max: unlimited, per: day, keep: 100d}
    - {max: 100000, per: month, overage: true}
    - {max: 50000000, per: month, meter: usd_micros, unit: USD, decimals: 6}
