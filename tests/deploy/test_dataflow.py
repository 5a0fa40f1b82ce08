"""Both pipelines and their Flex Templates, as far as they can be checked without Google Cloud."""

import json
import platform
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import click
import google.auth
import grpc
import pytest
from apache_beam.coders import TupleCoder
from apache_beam.options.pipeline_options import SetupOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.runners.runner import PipelineResult
from google.cloud import dataflow_v1beta3

from tests.deploy.results import result_of
from tests.support import tu
from tu_pipelines import cli
from tu_pipelines.launch.launcher import Launcher

TEMPLATES = Path(__file__).parents[2] / "deploy" / "dataflow"
DATAFLOW = [
    "--runner=DataflowRunner",
    "--project=a-project",
    "--region=europe-west1",
    "--temp_location=gs://bucket/temp",
]
DRY = [*DATAFLOW, "--dry_run", "--no_auth"]
REFERENCE = ["reference", "--model=gs://b/model", "--input=gs://b/train/*", "--output=gs://b/reference"]
REFERENCE += ["--calibration=gs://b/held_out/*"]
MONITOR = ["monitor", "--model=gs://b/model", "--reference=gs://b/reference", "--output=gs://b/out"]
BOUNDED = [*MONITOR, "--input=gs://b/day/*"]
STREAMING = [*MONITOR, "--input=pubsub://a-project/subscriptions/records", "--follow"]
KAFKA = [*MONITOR, "--input=kafka://127.0.0.1:9092/records", "--follow"]

COMMON = {
    "config": "",
    "encoding": "cp1250",
    "format": "csv",
    "column": "a=b.c",
    "timezone": "Europe/Paris",
    "time_format": "%Y%m%d",
    "path_pattern": "{camera}/{timestamp}.jpg",
    "preprocess": "json:dumps",
    "model": "gs://b/model",
    "output": "gs://b/out",
    "window": "5m",
    "segment_by": "country",
    "detector": "nearest",
    "features": "a,b",
    "id_column": "key",
    "time_column": "at",
    "sdk_container_image": "tu-drift:0.3.0",
}
PARAMETERS = {
    "reference": COMMON
    | {
        "input": "gs://b/one,gs://b/two",
        "calibration": "gs://b/held",
        "layers": "dense,dense_1",
        "detector": "adversarial",
        "initial_model": "gs://b/initial",
        "edge_criterion": "change",
        "edge_share": "0.05",
        "sample": "0.5",
        "season": "day",
        "task": "classification",
        "label_column": "truth",
        "signature": "serve",
        "model_output": "p",
        "decision_threshold": "0.3",
        "allow_missing": "a,b",
        "categorical": "a",
        "ignore_column": "b",
        "resize": "bilinear",
        "image_scale": "0..1",
        "vector_column": "",
    },
    "monitor": COMMON
    | {
        "reference": "gs://b/reference",
        "input": "pubsub://a-project/topics/records",
        "follow": "true",
        "name": "checkout",
        "allowed_lateness": "30s",
        "quantile": "0.95",
        "sample": "0.5",
        "false_alarm_rate": "0.01",
        "min_effect": "0.5",
        "min_severity": "critical",
        "alerts": "pubsub://a-project/topics/alerts,pubsub://a-project/topics/pager",
        "flags": "pubsub://a-project/topics/flags",
        "id_attribute": "key",
        "time_attribute": "at",
        "start": "latest",
        "idle_timeout": "10s",
        "kafka_config": "gs://b/kafka.properties",
        "state_in": "gs://b/yesterday",
        "overwrite": "false",
        "keep_output": "true",
        "prediction_column": "served",
        "late_labels": "gs://b/labels",
        "label_column": "truth",
    },
}
FOR_FILES = ("format", "encoding", "path_pattern", "late_labels", "label_column")
FOR_KAFKA = ("start", "idle_timeout", "kafka_config")
FOR_PUBSUB = ("id_attribute", "time_attribute")
LAUNCHED = PARAMETERS | {"monitor": PARAMETERS["monitor"] | dict.fromkeys(FOR_FILES + FOR_KAFKA, "")}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Refuse every way out of the process. Beam swallows some errors, so the attempts are counted too."""
    platform.processor()  # Runs `uname` once, which importing TensorFlow would do later.
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise AssertionError(f"The translation reached out: {arguments}")

    for owner, names in (
        (socket.socket, ["connect", "connect_ex", "sendto"]),
        (socket, ["getaddrinfo", "gethostbyname"]),
        (subprocess.Popen, ["_execute_child"]),
        (grpc, ["secure_channel", "insecure_channel"]),
        (google.auth, ["default"]),
    ):
        for name in names:
            monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.syspath_prepend(TEMPLATES)
    yield
    assert not attempts


def translate(*arguments):
    return result_of(lambda: tu(*arguments, *DRY)).job


def launch(monkeypatch, template, parameters):
    monkeypatch.setattr(sys, "argv", ["", *(f"--{name}={value}" for name, value in parameters.items()), *DRY])

    def run():
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(TEMPLATES / f"{template}.py"), run_name="__main__")
        assert stop.value.code == 0

    return result_of(run).job


def steps(job):
    return sorted(step.unique_name for step in job.proto_pipeline.components.transforms.values() if step.unique_name)


def leaves(job):
    transforms = job.proto_pipeline.components.transforms.values()
    return sorted(step.unique_name for step in transforms if not step.subtransforms)


def metadata(template):
    return dataflow_v1beta3.TemplateMetadata.from_json((TEMPLATES / f"{template}.json").read_text())


def to_arguments(*arguments):
    return runpy.run_path(str(TEMPLATES / "parameters.py"))["to_arguments"](*arguments)


@pytest.mark.parametrize(
    "command", [REFERENCE, BOUNDED, STREAMING, KAFKA], ids=["reference", "files", "pubsub", "kafka"]
)
def test_a_job_translates_to_the_same_steps_whatever_its_flags(command):
    job = translate(*command)
    assert job.proto.type_.name == ("JOB_TYPE_STREAMING" if "--follow" in command else "JOB_TYPE_BATCH")
    changed = ["--window=1h", "--segment-by=country", "--detector=nearest", "--max_num_workers=40"]
    if command is not REFERENCE:
        changed += ["--alerts=pubsub://a-project/topics/alerts", "--flags=pubsub://a-project/topics/flags"]
    assert steps(job) == steps(translate(*command)) == steps(translate(*command, *changed))
    # Beam's own Create names a step after a line of Beam. Only batch jobs have it, and they cannot be updated.
    ours = steps(job)
    if "--follow" not in command:
        ours = [re.sub(r"FlatMap\(<lambda at core\.py:\d+>\)", "", name) for name in ours]
    assert not [name for name in ours if re.search(r"lambda|\.py|0x|:\d", name)]


@pytest.mark.parametrize("command", [STREAMING, KAFKA], ids=["pubsub", "kafka"])
def test_nothing_crosses_a_shuffle_as_a_pickle(command):
    result = result_of(lambda: tu(*command, *DRY))
    components = result.job.proto_pipeline.components
    coders = PipelineContext(components).coders
    shuffles = ("Gate", "WriteRecords/Gather", "Merge/GroupByKey", "Judge", "Spread", "Deliver")
    inputs = [step.inputs for step in components.transforms.values() if step.unique_name.endswith(shuffles)]
    inputs = [name for named in inputs for name in named.values()]
    assert len(inputs) >= 4

    def parts(coder):
        return [part for inner in coder.coders() for part in parts(inner)] if isinstance(coder, TupleCoder) else [coder]

    found = {type(part).__name__ for name in inputs for part in parts(coders[components.pcollections[name].coder_id])}
    assert "ElementCoder" in found
    assert found <= {"ElementCoder", "StrUtf8Coder", "VarIntCoder", "BytesCoder"}


@pytest.mark.parametrize("template", PARAMETERS)
def test_the_metadata_follows_from_the_flags(template):
    written = runpy.run_path(str(TEMPLATES / "metadata.py"))["metadata"](template)
    assert json.loads((TEMPLATES / f"{template}.json").read_text()) == written, "Run deploy/dataflow/metadata.py."


@pytest.mark.parametrize("template", PARAMETERS)
def test_metadata_fits_googles_schema_and_offers_every_flag(template):
    parameters = metadata(template).parameters
    assert sorted(parameter.name for parameter in parameters) == sorted(PARAMETERS[template])
    for parameter in parameters:
        assert parameter.label and parameter.help_text
        assert all(re.fullmatch(regex, PARAMETERS[template][parameter.name]) for regex in parameter.regexes)
    options = [option for option in cli.tu.commands[template].params if isinstance(option, click.Option)]
    required = {option.opts[0][2:].replace("-", "_"): option.required for option in options}
    assert required.keys() - PARAMETERS[template].keys() <= {"metrics_port", "metrics_host", "fail_on_alarm"}
    needed = {parameter.name for parameter in parameters if not parameter.is_optional}
    assert needed == {name for name in required if required[name]} | {"sdk_container_image"}


@pytest.mark.parametrize("template", PARAMETERS)
def test_a_template_launches_with_every_parameter_and_does_not_wait(monkeypatch, template):
    # A dry run's result has a wait of its own, which this replaces.
    waits = property(lambda _: pytest.fail("The launcher waited."), lambda *_: None)
    monkeypatch.setattr(PipelineResult, "wait_until_finish", waits)
    from_google = {
        "job_name": "a-job",
        "template_location": "gs://bucket/staging/job_object",
        "staging_location": "gs://bucket/staging",
        "service_account_email": "worker",
        "labels": json.dumps({"team": "ml"}),
        "enable_streaming_engine": "true",
    }
    job = launch(monkeypatch, template, LAUNCHED[template] | from_google)
    assert job.proto.name == "a-job"
    for environment in job.proto_pipeline.components.environments.values():
        assert beam_runner_api_pb2.DockerPayload.FromString(environment.payload).container_image == "tu-drift:0.3.0"
    assert not job.options.view_as(SetupOptions).save_main_session  # A worker could not import the launcher's.


def test_the_monitor_template_reads_pubsub_by_its_attributes_or_kafka_or_files(monkeypatch):
    job = launch(monkeypatch, "monitor", LAUNCHED["monitor"])
    assert leaves(job) == leaves(translate(*STREAMING))
    specs = [step.spec for step in job.proto_pipeline.components.transforms.values()]
    (payload,) = [spec.payload for spec in specs if spec.urn == "beam:transform:pubsub_read:v1"]
    read = beam_runner_api_pb2.PubSubReadPayload.FromString(payload)
    assert (read.topic, read.id_attribute, read.timestamp_attribute) == (
        "projects/a-project/topics/records",
        "key",
        "at",
    )
    kafka = {"input": "kafka://127.0.0.1:9092/a,kafka://127.0.0.1:9092/b"} | dict.fromkeys(FOR_FILES + FOR_PUBSUB, "")
    assert leaves(launch(monkeypatch, "monitor", PARAMETERS["monitor"] | kafka)) == leaves(translate(*KAFKA))
    files = {"input": "gs://b/one,gs://b/two", "follow": "false"} | dict.fromkeys(FOR_KAFKA + FOR_PUBSUB, "")
    assert launch(monkeypatch, "monitor", PARAMETERS["monitor"] | files).proto.type_.name == "JOB_TYPE_BATCH"


@pytest.mark.parametrize(
    ("parameter", "arguments"),
    [
        ("--min_effect=0.5", ["--min-effect=0.5"]),
        ("--features=a,b", ["--features=a,b"]),
        ("--input=gs://b/day=1, gs://b/day=2,", ["--input=gs://b/day=1", "--input=gs://b/day=2"]),
        (
            "--alerts=gs://b/a, kafka://a:1,b:2/t,gs://b/c",
            [f"--alerts={a}" for a in ("gs://b/a", "kafka://a:1,b:2/t", "gs://b/c")],
        ),
        ("--follow=True", ["--follow"]),
        ("--follow=false", []),
        ("--window=", []),
        ("--update=true", ["--update"]),
        ("--no_use_public_ips", ["--no_use_public_ips"]),
        ("--max_num_workers=3", ["--max_num_workers=3"]),
    ],
)
def test_parameters_become_arguments(parameter, arguments):
    assert to_arguments("monitor", [parameter]) == ["monitor", *arguments]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        *((STREAMING, flag) for flag in ("--start=latest", "--idle-timeout=5s", "--kafka-config=gs://b/k")),
        *((KAFKA, flag) for flag in ("--id-attribute=id", "--time-attribute=at", "--format=csv", "--encoding=cp1250")),
        *((KAFKA, flag) for flag in ("--path-pattern={a}.jpg", "--late-labels=gs://b/l")),
        *((KAFKA, flag) for flag in ("--metrics-port=9100", "--metrics-host=localhost")),
    ],
)
def test_a_streaming_job_refuses_a_flag_that_it_cannot_honour(command, flag):
    assert f"cannot honour {flag.partition('=')[0]}." in tu(*command, flag, *DRY, status=2).err


def test_a_job_takes_several_topics_but_no_mixture():
    more = ["--input=kafka://127.0.0.1:9092/more", "--start=latest", "--idle-timeout=5s"]
    assert steps(translate(*KAFKA, *more)) == steps(translate(*KAFKA))
    assert "one Pub/Sub --input" in tu(*STREAMING, more[0], *DRY, status=2).err


def test_a_switch_is_true_or_false(capsys):
    with pytest.raises(SystemExit, match="2"):
        to_arguments("monitor", ["--overwrite=no"])
    assert "true or false" in capsys.readouterr().err


def test_an_update_keeps_the_output_and_translates_without_looking_for_the_job():
    assert [Launcher([*DRY, *extra]).resumes for extra in ([], ["--update"], ["--keep_output"])] == [False, True, True]
    assert leaves(translate(*STREAMING, "--update", "--job_name=a-job")) == leaves(translate(*STREAMING))


@pytest.mark.parametrize("option", ["--project", "--region", "--temp_location"])
def test_a_dry_run_asks_for_what_beam_would_look_up(option):
    assert option in tu(*REFERENCE, *(given for given in DRY if not given.startswith(option)), status=2).err


def test_a_job_whose_workers_would_lack_the_package_is_refused():
    assert "--sdk_container_image" in tu(*REFERENCE, *DATAFLOW, "--no_auth", status=2).err


def test_a_dry_run_never_runs_on_another_runner():
    assert "Only Dataflow" in tu(*REFERENCE, "--dry_run", status=2).err


def test_a_dry_run_refuses_a_bucket_name_that_beam_would_replace():
    assert "--temp_location" in tu(*REFERENCE, *DRY, "--temp_location=gs://b/temp", status=2).err
