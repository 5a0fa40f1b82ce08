# Alerting rules for `tu monitor --follow --metrics-port`, scraped under the job name tu-drift.
groups:
  - name: tu-drift
    rules:
      - alert: TuDriftAlarmFiring
        expr: tu_alarm_info == 1  # It brings the labels severity, column and cause.
        annotations:
          summary: "{{ $labels.monitor }}: the {{ $labels.kind }} alarm is firing{{ with $labels.segment }} in segment {{ . }}{{ end }}{{ with $labels.column }}, for the column {{ . }}{{ end }}."

      - alert: TuDriftMonitorDown
        expr: up{job="tu-drift"} == 0 or absent(up{job="tu-drift"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A monitor cannot be scraped, so nobody is watching its model."

      # Count windows have no period, and get an hour.
      - alert: TuDriftNoVerdict
        expr: >-
          tu_last_verdict_age_seconds > 3 * tu_verdict_period_seconds + 300
          or (tu_last_verdict_age_seconds > 3600 unless tu_verdict_period_seconds)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} runs, but has judged no window for too long."

      - alert: TuDriftSourceUnreachable
        expr: tu_source_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} cannot reach its source."

      # Set the threshold to a few seconds' worth of your records, or more.
      - alert: TuDriftFallingBehind
        expr: sum without (partition) (tu_source_lag) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is far behind its source."

      - alert: TuDriftSinkDown
        expr: tu_sink_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} cannot deliver to {{ $labels.sink }}, and keeps trying."

      - alert: TuDriftLateRecords
        expr: rate(tu_records_late_total[10m]) / rate(tu_records_read_total[10m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: over 1% of records miss their window. Raise --allowed-lateness."
