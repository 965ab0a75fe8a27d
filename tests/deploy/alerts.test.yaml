# For `promtool test rules`.
rule_files: [../../helm/files/alerts.yaml]
tests:
  - name: a busy worker, a standby and another job's dead target raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="news",instance="a"}', values: 1x90}
      - {series: 'up{job="other",instance="z"}', values: 0x90}
      - {series: 'edgewake_shards{job="news",instance="a"}', values: 1x90}
      - {series: 'edgewake_shards{job="news",instance="b"}', values: 0x90}
      - {series: 'edgewake_lag_records{job="news",instance="a"}', values: 50x90}
      - {series: 'edgewake_lag_records{job="news",instance="b"}', values: 0x90}
      - {series: 'edgewake_lag_seconds{job="news",instance="a"}', values: 1x90}
      - {series: 'edgewake_events_total{job="news",instance="a"}', values: 0+1000x90}
      - {series: 'edgewake_events_total{job="news",instance="b"}', values: 0x90}
      - {series: 'edgewake_skipped_total{job="news",instance="a"}', values: 0x90}
      - {series: 'edgewake_skipped_total{job="news",instance="b"}', values: 0x90}
      - {series: 'edgewake_dead_letters_total{job="news",instance="a"}', values: 0+1x90}
      - {series: 'edgewake_dead_letters_total{job="news",instance="b"}', values: 0x90}
      - {series: 'edgewake_failed_commits_total{job="news",instance="a"}', values: 0x80 1x10}
      - {series: 'edgewake_restoring{job="news",instance="a"}', values: 0x85 1x5}
      - {series: 'edgewake_quality_mrr{job="news",ranker="model"}', values: 0.29x90}
      - {series: 'edgewake_quality_mrr{job="news",ranker="trending"}', values: 0.3x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}

  - name: the only worker dies
    interval: 1m
    input_series:
      - {series: 'up{job="news",instance="a"}', values: 1x10 0x20}
      - {series: 'edgewake_shards{job="news",instance="a"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: EdgewakeNotWorking, eval_time: 14m, exp_alerts: []}
      - alertname: EdgewakeNotWorking
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: news, severity: critical}
            exp_annotations: {summary: No worker of news holds a shard.}
      - alertname: EdgewakeWorkerDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: news, instance: a, severity: warning}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: one deployment stays down for hours, and another is uninstalled
    interval: 1m
    input_series:
      - {series: 'up{job="news"}', values: 1x10 0x180}
      - {series: 'up{job="gone"}', values: 1x10 stale}
      - {series: 'edgewake_shards{job="news"}', values: 1x10 stale}
      - {series: 'edgewake_shards{job="gone"}', values: 1x10 stale}
    alert_rule_test:
      - alertname: EdgewakeNotWorking
        eval_time: 3h
        exp_alerts:
          - exp_labels: {job: news, severity: critical}
            exp_annotations: {summary: No worker of news holds a shard.}

  - name: a worker lives but has lost its shards, beside a healthy namesake
    interval: 1m
    input_series:
      - {series: 'edgewake_shards{namespace="one",job="news"}', values: 1x10 0x20}
      - {series: 'edgewake_shards{namespace="two",job="news"}', values: 1x30}
    alert_rule_test:
      - alertname: EdgewakeNotWorking
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: one, job: news, severity: critical}
            exp_annotations: {summary: No worker of news holds a shard.}

  - name: one worker commits nothing, while another only skips
    interval: 1m
    input_series:
      - {series: 'edgewake_lag_records{instance="a"}', values: 0+100x20}
      - {series: 'edgewake_lag_seconds{instance="a"}', values: 0+60x20}
      - {series: 'edgewake_events_total{instance="a"}', values: 500x20}
      - {series: 'edgewake_skipped_total{instance="a"}', values: 0x20}
      - {series: 'edgewake_dead_letters_total{instance="a"}', values: 0x20}
      - {series: 'edgewake_lag_records{instance="b"}', values: 10x20}
      - {series: 'edgewake_events_total{instance="b"}', values: 500x20}
      - {series: 'edgewake_skipped_total{instance="b"}', values: 0+100x20}
      - {series: 'edgewake_dead_letters_total{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: EdgewakeStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "Records wait for a, but it commits none."}
      - alertname: EdgewakeLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a is 15m 0s behind its input.}

  - name: commits fail and the restore does not end
    interval: 1m
    input_series:
      - {series: 'edgewake_failed_commits_total{instance="a"}', values: 0+1x20}
      - {series: 'edgewake_restoring{instance="a"}', values: 1x20}
    alert_rule_test:
      - alertname: EdgewakeCommitsFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Commits keep failing on a, and each costs a restore."}
      - alertname: EdgewakeRestoreSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a has been restoring for 15 minutes.}

  - name: two workers evict nodes for a while, and a hub keeps losing edges
    interval: 1m
    input_series:
      - series: 'edgewake_evictions_total{job="news",instance="a",cap="max_nodes"}'
        values: 0x9 0+5x10 50x70
      - series: 'edgewake_evictions_total{job="news",instance="b",cap="max_nodes"}'
        values: 0x9 0+5x10 50x70
      - {series: 'edgewake_evictions_total{job="news",instance="a",cap="max_edges"}', values: 0x90}
      - series: 'edgewake_evictions_total{job="news",instance="a",cap="max_degree"}'
        values: 0+100x90
    alert_rule_test:
      - {alertname: EdgewakeEvicting, eval_time: 9m, exp_alerts: []}
      - alertname: EdgewakeEvicting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: news, cap: max_nodes, severity: warning}
            exp_annotations: {summary: "news has reached max_nodes, and forgets what is longest idle."}
      - {alertname: EdgewakeEvicting, eval_time: 85m, exp_alerts: []}

  - name: a quarter of the input is bad, and the model trails trending
    interval: 1m
    input_series:
      - {series: 'edgewake_events_total{job="news"}', values: 0+300x70}
      - {series: 'edgewake_dead_letters_total{job="news"}', values: 0+100x70}
      - {series: 'edgewake_quality_mrr{job="news",ranker="model"}', values: 0.2x70}
      - {series: 'edgewake_quality_mrr{job="news",ranker="trending"}', values: 0.3x70}
    alert_rule_test:
      - alertname: EdgewakeDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: news, severity: warning}
            exp_annotations: {summary: 25% of the records of news are bad.}
      - alertname: EdgewakeWorseThanTrending
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: news, severity: warning}
            exp_annotations: {summary: The model of news ranks worse than the trending baseline.}

  - name: a tensor falls behind its stream
    interval: 1m
    input_series:
      - {series: 'edgewake_quality_fit{job="visits",tuples="recent"}', values: 0.4x5 -0.1x70}
    alert_rule_test:
      - {alertname: EdgewakeWorseThanZero, eval_time: 60m, exp_alerts: []}
      - alertname: EdgewakeWorseThanZero
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: visits, severity: warning}
            exp_annotations: {summary: The tensor of visits fits recent tuples worse than zeros would.}

  - name: a service stops reading the output
    interval: 1m
    input_series:
      - {series: 'edgewake_serve_staleness_seconds{job="news-serve"}', values: 1x5 61+60x20}
    alert_rule_test:
      - {alertname: EdgewakeServingStale, eval_time: 10m, exp_alerts: []}
      - alertname: EdgewakeServingStale
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: news-serve, severity: warning}
            exp_annotations: {summary: The answers of news-serve are stale.}
