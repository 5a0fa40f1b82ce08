"""The same records and answers, as each server or connector logs them."""

import base64
import json

TIME = "2025-03-01T00:00:30Z"


def names(rows):
    return [f"x{number}" for number in range(len(rows[0]))]


def objects(rows):
    return [dict(zip(names(rows), row, strict=True)) for row in rows]


def columns(rows):
    return {name: list(column) for name, column in zip(names(rows), zip(*rows, strict=True), strict=True)}


def tensor(name, data, shape, datatype="FP32"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def matrix(rows):
    return tensor("input-0", [value for row in rows for value in row], [len(rows), len(rows[0])])


def outputs(answers):
    return {"model_name": "m", "outputs": [tensor("predict", answers, [len(answers), 1], "INT64")]}


def split(rows):
    return {"columns": names(rows)[::-1], "index": list(range(len(rows))), "data": [row[::-1] for row in rows]}


def csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def captured(request, response, kind="text/csv", encoding="CSV", **metadata):
    def part(text):
        data = base64.b64encode(text.encode()).decode() if encoding == "BASE64" else text
        return {"observedContentType": kind, "data": data, "encoding": encoding}

    return {
        "captureData": {"endpointInput": part(request), "endpointOutput": part(response)},
        "eventMetadata": {"eventId": "q", "inferenceTime": TIME} | metadata,
        "eventVersion": "0",
    }


def change(op, after=None, before=None, **others):
    source = {"connector": "postgresql", "table": "orders", "ts_ms": 1740787200000}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1740787230000} | others


def beside(request, response):
    return {"id": "q", "timestamp": TIME, "latency": 0.5} | request | response


def wrapped(request, response, write=lambda value: value):
    return {"timestamp": TIME, "request": write({"id": "q"} | request), "response": write(response)}


FORMS = {
    "lists": lambda x, y: beside({"signature_name": "s", "instances": x}, {"predictions": y}),
    "objects": lambda x, y: beside({"instances": objects(x)}, {"predictions": [{"class": one} for one in y]}),
    "objects by input": lambda x, y: beside({"instances": [{"x": row} for row in x]}, {"predictions": y}),
    "one tensor": lambda x, y: beside({"inputs": x}, {"outputs": y}),
    "columns": lambda x, y: beside({"inputs": columns(x)}, {"outputs": {"class": y}}),
    "flat matrix": lambda x, y: beside({"inputs": [matrix(x)]}, outputs(y)),
    "nested matrix": lambda x, y: wrapped({"inputs": [matrix(x) | {"data": x}]}, outputs(y)),
    "tensor a column": lambda x, y: wrapped(
        {"inputs": [tensor(name, data, [len(x), 1]) for name, data in columns(x).items()]}, outputs(y), json.dumps
    ),
    "split": lambda x, y: wrapped({"dataframe_split": split(x)}, {"predictions": y}),
    "split unnamed": lambda x, y: beside({"dataframe_split": {"data": x}}, {"predictions": y}),
    "split numbered": lambda x, y: beside(
        {"dataframe_split": {"columns": list(range(len(x[0]))), "data": x}}, {"predictions": y}
    ),
    "records": lambda x, y: wrapped({"dataframe_records": objects(x)}, {"predictions": y}, json.dumps),
    "http": lambda x, y: beside(
        {"request": {"path": "/predict", "body": json.dumps({"instances": x})}},
        {"response": {"status": 200, "body": json.dumps({"predictions": y})}},
    ),
    "vertex": lambda x, y: {
        "logging_time": "2025-03-01 00:00:30 UTC",
        "request_id": "q",
        "request_payload": list(map(json.dumps, x)),
        "response_payload": list(map(json.dumps, y)),
    },
    "vertex raw": lambda x, y: {
        "logging_time": TIME,
        "request_id": "q",
        "request_payload": json.dumps({"instances": objects(x)}),
        "response_payload": [json.dumps({"predictions": y})],
    },
    "capture": lambda x, y: captured(csv(x), csv([one] for one in y)),
    "capture base64": lambda x, y: captured(csv(x), csv([y]), encoding="BASE64"),
    "capture header": lambda x, y: captured(csv([split(x)["columns"], *split(x)["data"]]), csv([y])),
    "capture json": lambda x, y: captured(
        json.dumps({"dataframe_split": split(x)}), json.dumps({"predictions": y}), "application/json", "JSON"
    ),
    "capture list": lambda x, y: captured(json.dumps(x), json.dumps(y), "application/json", "BASE64"),
    "capture lines": lambda x, y: captured(
        "\n".join(map(json.dumps, objects(x))), "\n".join(map(str, y)), "application/jsonlines", "JSON"
    ),
}
"""Each takes some rows and their classes, and gives a line with the id `q` and the time TIME."""
