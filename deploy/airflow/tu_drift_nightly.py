"""Judges each day's records, for Airflow 3. Every night, the first and a backfill run the same command.

It reads three Airflow variables: `tu_config` is the TOML file with the model, the reference and the sinks,
`tu_records` is a folder with one folder for each day, and `tu_output` gets one folder for each day.
"""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable

# The values reach the shell as variables, so that it never reads them as commands.
PLACES = {
    "CONFIG": "{{ var.value.tu_config }}",
    "RECORDS": "{{ var.value.tu_records }}",
    "OUTPUT": "{{ var.value.tu_output }}",
    "DAY": "{{ ds }}",
}

with DAG(
    "tu_drift_nightly",
    schedule=CronDataIntervalTimetable("0 0 * * *", "UTC"),  # A day is judged once it has ended.
    start_date=datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"env": PLACES, "append_env": True, "retries": 2},
):
    monitor = BashOperator(
        task_id="monitor",
        bash_command='tu monitor --config "$CONFIG" --input "$RECORDS/$DAY" '
        '--output "$OUTPUT/$DAY" --state-in "$OUTPUT"',
    )
    report = BashOperator(task_id="report", bash_command='tu report "$OUTPUT" --output "$OUTPUT/report.html"')
    monitor >> report
