# Example Prometheus rules, for a scrape job named turnguard. Fit the thresholds to your traffic.
groups:
  - name: turnguard
    rules:
      - alert: TurnguardDown
        expr: up{job="turnguard"} == 0 or absent(up{job="turnguard"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A proxy does not answer, so its agents cannot reach upstream.

      - alert: TurnguardCallsLost
        expr: sum(increase(turnguard_outcomes_total{outcome="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A tool call never ran. See turnguard log --outcome lost.

      - alert: TurnguardTurnsFailing
        expr: >-
          sum(rate(turnguard_outcomes_total{outcome=~"failed|abandoned"}[10m]))
          / sum(rate(turnguard_outcomes_total[10m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of turns fail or are given up. The page has the causes.

      - alert: TurnguardManyRetries
        expr: >-
          sum(rate(turnguard_outcomes_total{outcome="saved"}[30m]))
          / sum(rate(turnguard_outcomes_total[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of turns have to be saved, which costs tokens and time.

      - alert: TurnguardRefusing
        expr: sum(increase(turnguard_turns_total{finish_reason=~"refused|proxy_error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The proxy itself refused or failed a turn. It may be short of MAX_BUFFERED_BYTES.

      - alert: TurnguardUnguardedTraffic
        expr: sum by (kind) (increase(turnguard_unguarded_requests_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Generations pass through with no guard and no record.

      - alert: TurnguardLedgerFailing
        expr: sum by (instance) (increase(turnguard_ledger_failures_total[3m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ledger cannot be used. Records wait in memory, and retries that need an id mapping fail.

      - alert: TurnguardRecordsDropped
        expr: sum by (instance) (increase(turnguard_ledger_dropped_records_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The ledger has been away for so long that records are given up. The proxy's log still has them.
