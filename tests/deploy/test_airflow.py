import datetime
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.live.servers import PROGRAMS
from tests.support import Output, save, stream


def test_airflow_runs_a_first_night_a_later_one_a_backfill_and_manual_runs(world, tmp_path):
    home, records, output = tmp_path / "home", tmp_path / "my $records", tmp_path / "out"
    settings = world.paths | {"window": "1d", "alerts": tmp_path / "sent.jsonl"}
    (tmp_path / "tu.toml").write_text("".join(f"{key} = {json.dumps(str(v))}\n" for key, v in settings.items()))
    dags = str(Path(__file__).parents[2] / "deploy" / "airflow")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(PROGRAMS / "airflow" / "bin"), os.path.dirname(sys.executable), os.defpath]),
        "PYTHONPATH": os.pathsep.join([dags, *filter(None, [os.getenv("PYTHONPATH")])]),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": dags,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_VAR_TU_CONFIG": str(tmp_path / "tu.toml"),
        "AIRFLOW_VAR_TU_RECORDS": str(records),
        "AIRFLOW_VAR_TU_OUTPUT": str(output),
    }

    def airflow(*arguments, program="airflow"):
        alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "sh", program]
        path = {"PATH": f"{environment['PATH']}:/usr/sbin:/sbin"}
        done = subprocess.run([*alone, *arguments], env=environment | path, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]

    airflow("db", "migrate")
    for day, shift in ((1, 0), (3, 0), (2, 1.0)):
        data = stream([shift], seed=day)
        data = data.set_column(2, "timestamp", pa.array(data["timestamp"].to_numpy() + np.timedelta64(day - 1, "D")))
        save(data, records / f"2025-03-0{day}" / "records.parquet")
        airflow("dags", "test", "tu_drift_nightly", f"2025-03-0{day}")
    assert [kind for kind, *_ in Output(output / "2025-03-02").story] == ["shift"]
    assert '"kind": "shift"' not in (tmp_path / "sent.jsonl").read_text().replace('":"', '": "')
    assert all(f"2025-03-0{day}" in (output / "report.html").read_text() for day in (1, 2, 3))

    today = datetime.datetime.now(datetime.UTC).date()
    airflow("dags", "test", "tu_drift_nightly", str(today))
    assert sorted(path.name for path in output.glob("20*"))[3:] == [str(today - datetime.timedelta(days=1))]
    shutil.rmtree(output / str(today - datetime.timedelta(days=1)))
    without_a_date = "import tu_drift_nightly as found; found.dag.test(logical_date=None)"
    airflow("-c", without_a_date, program="python")
    assert sorted(path.name for path in output.glob("20*"))[3:] == [str(today - datetime.timedelta(days=1))]
