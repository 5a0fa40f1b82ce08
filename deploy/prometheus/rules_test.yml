# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
tests:
  - name: An alarm fires and resolves
    interval: 1m
    input_series:
      - {series: 'tu_alarm_info{monitor="m",kind="shift",segment="eu",severity="critical",column="c"}', values: _ 1 stale}
    alert_rule_test:
      - {alertname: TuDriftAlarmFiring, eval_time: 2m, exp_alerts: []}
      - alertname: TuDriftAlarmFiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, kind: shift, segment: eu, column: c}
            exp_annotations: {summary: "m: the shift alarm is firing in segment eu, for the column c."}

  - name: The monitor is down
    interval: 1m
    input_series:
      - {series: 'up{job="tu-drift"}', values: 1 0x5}
    alert_rule_test:
      - {alertname: TuDriftMonitorDown, eval_time: 2m, exp_alerts: []}
      - alertname: TuDriftMonitorDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: tu-drift}
            exp_annotations: {summary: "A monitor cannot be scraped, so nobody is watching its model."}

  - name: No window is judged for three periods and five minutes, or for an hour if windows are counted
    interval: 1m
    input_series:
      - {series: 'tu_last_verdict_age_seconds{monitor="stuck"}', values: 0+60x70}
      - {series: 'tu_verdict_period_seconds{monitor="stuck"}', values: 60x70}
      - {series: 'tu_last_verdict_age_seconds{monitor="daily"}', values: 0+60x70}
      - {series: 'tu_verdict_period_seconds{monitor="daily"}', values: 86400x70}
      - {series: 'tu_last_verdict_age_seconds{monitor="counted"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: TuDriftNoVerdict, eval_time: 8m, exp_alerts: []}
      - alertname: TuDriftNoVerdict
        eval_time: 9m
        exp_alerts:
          - &stuck
            exp_labels: {severity: critical, monitor: stuck}
            exp_annotations: {summary: "stuck runs, but has judged no window for too long."}
      - alertname: TuDriftNoVerdict
        eval_time: 65m
        exp_alerts:
          - *stuck
          - exp_labels: {severity: critical, monitor: counted}
            exp_annotations: {summary: "counted runs, but has judged no window for too long."}

  - name: The source is unreachable
    interval: 1m
    input_series:
      - {series: 'tu_source_up{monitor="m"}', values: 1 0x5}
    alert_rule_test:
      - {alertname: TuDriftSourceUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: TuDriftSourceUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m}
            exp_annotations: {summary: "m cannot reach its source."}

  - name: Lag adds up over partitions
    interval: 1m
    input_series:
      - {series: 'tu_source_lag{monitor="m",partition="0"}', values: 6000x12}
      - {series: 'tu_source_lag{monitor="m",partition="1"}', values: 6000x12}
    alert_rule_test:
      - {alertname: TuDriftFallingBehind, eval_time: 5m, exp_alerts: []}
      - alertname: TuDriftFallingBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: "m is far behind its source."}

  - name: A sink is down
    interval: 1m
    input_series:
      - {series: 'tu_sink_up{monitor="m",sink="s"}', values: 1 0x8}
    alert_rule_test:
      - {alertname: TuDriftSinkDown, eval_time: 3m, exp_alerts: []}
      - alertname: TuDriftSinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, monitor: m, sink: s}
            exp_annotations: {summary: "m cannot deliver to s, and keeps trying."}

  - name: Records are late
    interval: 1m
    input_series:
      - {series: 'tu_records_late_total{monitor="m"}', values: 0+5x20}
      - {series: 'tu_records_read_total{monitor="m"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: TuDriftLateRecords, eval_time: 5m, exp_alerts: []}
      - alertname: TuDriftLateRecords
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: "m: over 1% of records miss their window. Raise --allowed-lateness."}
