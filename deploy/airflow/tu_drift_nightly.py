"""Judges each day's records, for Airflow 3. Every night, the first and a backfill run the same command.

It reads three Airflow variables: `tu_config` is the TOML file with the model, the reference and the sinks,
`tu_records` is a folder with one folder for each day, and `tu_output` gets one folder for each day.
"""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable


def day_of(run) -> str:
    """Return a run's logical day if that has ended, and else the last complete day. A manual run may have none."""
    if run.logical_date:
        day = run.logical_date.astimezone(datetime.UTC).date()
        if day < datetime.datetime.now(datetime.UTC).date():
            return day.isoformat()
    return (run.run_after.astimezone(datetime.UTC).date() - datetime.timedelta(days=1)).isoformat()


# The values reach the shell as variables, so that it never reads them as commands.
PLACES = {
    "CONFIG": "{{ var.value.tu_config }}",
    "RECORDS": "{{ var.value.tu_records }}",
    "OUTPUT": "{{ var.value.tu_output }}",
    "DAY": "{{ day_of(dag_run) }}",
}

with DAG(
    "tu_drift_nightly",
    schedule=CronDataIntervalTimetable("0 0 * * *", "UTC"),  # A day is judged once it has ended.
    start_date=datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC),
    catchup=False,
    max_active_runs=1,
    user_defined_macros={"day_of": day_of},
    default_args={"env": PLACES, "append_env": True, "retries": 2},
) as dag:
    monitor = BashOperator(
        task_id="monitor",
        bash_command='tu monitor --config "$CONFIG" --input "$RECORDS/$DAY" '
        '--output "$OUTPUT/$DAY" --state-in "$OUTPUT"',
    )
    report = BashOperator(task_id="report", bash_command='tu report "$OUTPUT" --output "$OUTPUT/report.html"')
    monitor >> report
