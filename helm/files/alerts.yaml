# A deployment is one `job`, within a `namespace` where targets have that label.
groups:
  - name: edgewake
    rules:
      # Once raised, it lasts for as long as the job has a target.
      - alert: EdgewakeNotWorking
        expr: |
          count by (namespace, job) (
            max_over_time(edgewake_shards[1h])
            or (ALERTS{alertname="EdgewakeNotWorking"} and on (namespace, job) up)
          )
          unless sum by (namespace, job) (edgewake_shards) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker of {{ $labels.job }} holds a shard.
      - alert: EdgewakeWorkerDown
        expr: up == 0 and on (namespace, job) max_over_time(edgewake_shards[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: EdgewakeStalled
        expr: |
          edgewake_lag_records > 0
          and rate(edgewake_events_total[5m]) + rate(edgewake_skipped_total[5m])
            + rate(edgewake_dead_letters_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Records wait for {{ $labels.instance }}, but it commits none.
      - alert: EdgewakeLagging
        expr: edgewake_lag_seconds > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind its input."
      - alert: EdgewakeCommitsFailing
        expr: increase(edgewake_failed_commits_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Commits keep failing on {{ $labels.instance }}, and each costs a restore.
      - alert: EdgewakeRestoreSlow
        expr: edgewake_restoring == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been restoring for 15 minutes."
      - alert: EdgewakeDeadLetters
        expr: |
          sum by (namespace, job) (rate(edgewake_dead_letters_total[5m]))
          / sum by (namespace, job) (
            rate(edgewake_dead_letters_total[5m]) + rate(edgewake_events_total[5m])
          ) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records of {{ $labels.job }} are bad."
      # max_degree trims only the oldest edges of a few very active src, as it is meant to.
      - alert: EdgewakeEvicting
        expr: |
          sum by (namespace, job, cap) (
            increase(edgewake_evictions_total{cap!="max_degree"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has reached {{ $labels.cap }}, and forgets what is longest idle."
      - alert: EdgewakeWorseThanTrending
        expr: |
          avg by (namespace, job) (edgewake_quality_mrr{ranker="model"})
          < 0.9 * avg by (namespace, job) (edgewake_quality_mrr{ranker="trending"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model of {{ $labels.job }} ranks worse than the trending baseline.
      - alert: EdgewakeWorseThanZero
        expr: min by (namespace, job) (edgewake_quality_fit) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The tensor of {{ $labels.job }} fits recent tuples worse than zeros would.
      - alert: EdgewakeServingStale
        expr: max by (namespace, job) (edgewake_serve_staleness_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The answers of {{ $labels.job }} are stale.
