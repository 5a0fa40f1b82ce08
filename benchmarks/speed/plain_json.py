"""The least that a service does with JSON: parse it with Arrow, and call the model. It writes nothing."""

import io
from pathlib import Path

import keras
import pyarrow as pa
import pyarrow.json
import tensorflow as tf

_MESSAGES = 2048


def loop(path, address, count, note):
    model = keras.models.load_model(path)
    specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in model.input.items()}
    serve = tf.function(lambda inputs: model(inputs, training=False)).get_concrete_function(specs)
    for text in (
        _messages(address, count) if "://" in address else map(Path.read_bytes, sorted(Path(address).iterdir()))
    ):
        table = pyarrow.json.read_json(io.BytesIO(text)).flatten().flatten()
        columns, inputs = {name.rpartition(".")[2]: table[name] for name in table.column_names}, {}
        for name, spec in specs.items():
            is_text = spec.dtype == tf.string
            column = (
                columns[name].cast(pa.string()).fill_null("") if is_text else columns[name].cast(pa.float32(), False)
            )
            inputs[name] = tf.constant(column.to_numpy()[:, None], spec.dtype)
        note(len(serve(inputs).numpy()))


def _messages(address, count):
    import confluent_kafka

    brokers, topic = address.removeprefix("kafka://").split("/")
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": brokers, "group.id": "plain", "fetch.queue.backoff.ms": 10}
    )
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
    while count:
        if values := [message.value() for message in consumer.consume(min(count, _MESSAGES), 1)]:
            count -= len(values)
            yield b"\n".join(values)
