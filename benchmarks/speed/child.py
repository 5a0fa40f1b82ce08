"""One timed run in a process of its own. It prints when its first records were done, and when all were.

python -m benchmarks.speed.child tu ARGUMENTS... | plain MODEL FILE BATCH | imports
"""

import contextlib
import json
import sys
import time

first: dict[str, float] = {}


def note(records: int) -> None:
    if not first:
        first.update(first=time.time(), first_records=records)


def tu(*arguments: str) -> None:
    from tu_pipelines import cli
    from tu_pipelines.process import prepare_process

    prepare_process()
    from tu_transforms.beam import counting

    count = counting.count

    def count_and_note(amounts):
        if "read" in amounts:
            note(amounts["read"])
        count(amounts)

    counting.count = count_and_note
    with contextlib.redirect_stdout(None):
        cli.tu.main(list(arguments), standalone_mode=False)


def tu_from_start(*arguments: str) -> None:
    """The same, timed from the moment at which the pipeline starts, since a batch of a large model takes seconds."""
    from tu_pipelines.process import prepare_process

    prepare_process()
    from tu_pipelines.monitor import batch

    flow = batch._flow
    batch._flow = lambda *given: (note(0), flow(*given))
    tu(*arguments)


def tu_following(count: str, *arguments: str) -> None:
    """`--follow` on a backlog, from its first look at a record until all are judged and committed."""
    from tu_pipelines.process import prepare_process

    prepare_process()
    from tu_pipelines.monitor.follow import Follower
    from tu_transforms.connectors.files.source import FolderSource

    def run(follower, _):
        totals = follower.monitor.stream.state.totals
        while totals["read"] < int(count):
            follower.step()
            if totals["read"]:
                note(totals["read"])
        follower.save()
        first["end"] = time.time()

    chunks, Follower.run = FolderSource._chunks, run
    FolderSource._chunks = lambda *given: note(0) or chunks(*given)
    tu(*arguments)


def plain_json(model: str, address: str, count: str) -> None:
    from benchmarks.speed.plain_json import loop

    loop(model, address, int(count), note)


def plain_onnx(folder: str, path: str, way: str) -> None:
    from benchmarks.deep.plain import loop

    loop(folder, path, way, note)


def plain(model: str, path: str, size: str) -> None:
    """Beam's RunInference on batches, with TensorFlow's own threads. It writes nothing."""
    import apache_beam as beam
    import tensorflow as tf
    from apache_beam.ml.inference.base import ModelHandler, RunInference

    class Handler(ModelHandler):
        def load_model(self):
            return tf.saved_model.load(model)

        def batch_elements_kwargs(self):
            return {"min_batch_size": 1, "max_batch_size": 1}

        def run_inference(self, batch, loaded, inference_args=None):
            serve = loaded.signatures["serving_default"]
            shape = serve.structured_input_signature[1]["image"].shape[1:]
            return [next(iter(serve(image=tf.constant(x.reshape(-1, *shape))).values())).numpy() for x in batch]

    def arrays(table):
        for batch in table.to_batches(int(size)):
            yield batch["image"].flatten().to_numpy().reshape(len(batch), -1)

    with beam.Pipeline("FnApiRunner") as pipeline:
        batches = pipeline | beam.io.ReadFromParquetBatched(path, columns=["image"]) | beam.FlatMap(arrays)
        _ = batches | RunInference(Handler()) | beam.Map(lambda output: sys.modules["__main__"].note(len(output)))


def imports() -> None:
    import apache_beam  # noqa: F401
    import tensorflow  # noqa: F401

    note(0)


if __name__ == "__main__":
    works = tu, tu_from_start, tu_following, plain, plain_json, plain_onnx, imports
    {work.__name__: work for work in works}[sys.argv[1]](*sys.argv[2:])
    with open("/proc/self/status") as status:  # Unlike ru_maxrss, this does not start from the parent's size.
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps({"end": time.time(), "megabytes": peak / 1024} | first))
