# Example Prometheus rules, for a scrape job named turnguard. Fit the thresholds to your traffic.
# Turns with an injected fault are counted only in turnguard_injected_turns_total, so a drill fires none of these.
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

      - alert: TurnguardLabelFailing
        expr: >-
          sum by (label) (rate(turnguard_label_outcomes_total{outcome=~"lost|failed|abandoned"}[15m]))
          / sum by (label) (rate(turnguard_label_outcomes_total[15m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the turns with the label {{ $labels.label }} end badly."

      - alert: TurnguardOutage
        expr: sum(turnguard_waiting_turns) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Turns keep waiting for upstream, which is down or at its rate limit.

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
          summary: The proxy itself refused or failed a turn. It may be short of memory. See turnguard log --outcome failed.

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
          summary: The ledger cannot be used. Records and id mappings wait in memory, where other replicas cannot see them.

      - alert: TurnguardRecordsDropped
        expr: sum by (instance) (increase(turnguard_ledger_dropped_records_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The ledger has been away for so long that records are given up. The proxy's log still has them.
