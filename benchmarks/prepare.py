"""Train the five image models, or turn a public data set as its authors publish it into the benchmarks' file."""

import argparse
import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from benchmarks.datasets import images

_EPOCHS = {"mnist_mlp": 3, "fashion_mlp": 3, "mnist_cnn": 1, "fashion_cnn": 2, "cifar10_cnn": 10}
_SMALL = 1500


def models(data: Path, folder: Path) -> None:
    import keras

    from benchmarks import architectures

    for name, epochs in _EPOCHS.items():
        dataset, kind = name.split("_")
        keras.utils.set_random_seed(0)
        build = architectures.colour_cnn if dataset == "cifar10" else architectures.grey_cnn
        network = architectures.mlp() if kind == "mlp" else build()
        architectures.train(network, *images(data, dataset, "train"), folder / name, epochs=epochs, batch=64)


def mnist(source: Path, data: Path) -> None:
    for split, prefix in (("train", "train"), ("test", "t10k")):
        x, y = (
            gzip.decompress(next(source.glob(f"{prefix}-{part}*.gz")).read_bytes()) for part in ("images", "labels")
        )
        x, y = np.frombuffer(x, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(y, np.uint8, offset=8)
        np.savez(data / f"mnist_{split}.npz", x=x, y=y)


def _cifar(source: Path, member: str, labels: int) -> dict[str, np.ndarray]:
    with tarfile.open(source) as archive:
        content = archive.extractfile(next(name for name in archive.getnames() if name.endswith(member))).read()
    rows = np.frombuffer(content, np.uint8).reshape(-1, labels + 3072)
    return {"x": rows[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), "y": rows[:, labels - 1]}


def cifar10(source: Path, data: Path) -> None:
    for split, member in (("train", "data_batch_1.bin"), ("test", "test_batch.bin")):
        np.savez(data / f"cifar10_{split}.npz", **_cifar(source, member, 1))


def cifar100(source: Path, data: Path) -> None:
    np.savez(data / "cifar100_small.npz", x=_cifar(source, "test.bin", 2)["x"][:_SMALL])


def svhn(source: Path, data: Path) -> None:
    from scipy.io import loadmat

    found = loadmat(source)
    np.savez(data / "svhn_small.npz", x=np.moveaxis(found["X"], -1, 0)[:200], y=found["y"][:200, 0] % 10)


def _pictures(source: Path, count: int, side: int) -> list[Image.Image]:
    paths = np.random.default_rng(0).permutation(sorted(source.rglob("*.[jJ][pP]*[gG]")))[:count]
    return [ImageOps.fit(Image.open(path).convert("RGB"), (side, side)) for path in paths]


def dtd(source: Path, data: Path) -> None:
    x = np.array(_pictures(source, 600, 64)).reshape(-1, 2, 32, 2, 32, 3).swapaxes(2, 3).reshape(-1, 32, 32, 3)
    np.savez(data / "dtd_patches.npz", x=x, y=np.zeros(len(x), np.uint8))


def tiny_imagenet(source: Path, data: Path) -> None:
    np.savez(data / "tiny_imagenet_small.npz", x=np.array(_pictures(source, _SMALL, 32)))


def imagenet(source: Path, data: Path) -> None:
    encoded = []
    for picture in _pictures(source, 1750, 224):
        picture.save(file := io.BytesIO(), "JPEG")
        encoded.append(file.getvalue())
    pd.DataFrame({"image": encoded}).to_parquet(data / "imagenet_photos.parquet")


def census(source: Path, data: Path) -> None:
    early, later, labels = (
        pd.read_parquet(next(source.rglob(f"employment_MA_{part}.pq")))
        for part in ("reference", "analysis", "analysis_target")
    )
    parts = early.assign(partition="reference"), later.merge(labels, on="id").assign(partition="analysis")
    _save(pd.concat(parts, ignore_index=True).rename(columns={"employed": "label"}), data / "tables/acs_employment")


def flights(source: Path, data: Path) -> None:
    rows, weather = (pd.read_csv(next(source.rglob(f"{name}.csv*"))) for name in ("flights", "weather"))
    measured = ["temp", "dewp", "humid", "wind_speed", "precip", "pressure", "visib"]
    rows = rows.dropna(subset="arr_delay").merge(weather[["origin", "time_hour", *measured]], "left")
    rows["timestamp"] = pd.to_datetime(rows["time_hour"], utc=True) + pd.to_timedelta(rows["minute"], "min")
    rows["weekday"], rows["label"] = (
        pd.to_datetime(rows[["year", "month", "day"]]).dt.weekday,
        rows["arr_delay"].gt(15) * 1,
    )
    names = ["timestamp", "month", "weekday", "hour", "carrier", "origin", "dest", "distance", *measured]
    _save(rows[[*names, "dep_delay", "label"]], data / "tables/nyc_flights")


def covertype(source: Path, data: Path) -> None:
    rows = pd.read_csv(source, header=None, nrows=15_120)
    named = rows.drop(columns=[10, 11, 12, 13, 54]).add_prefix("feature_")
    _save(
        named.assign(area=rows.iloc[:, 10:14].to_numpy().argmax(axis=1) + 1, label=rows[54]), data / "tables/covertype"
    )


def elec2(source: Path, data: Path) -> None:
    rows = pd.read_csv(source).rename(columns={"class": "y"}).drop(columns="date")
    times = pd.date_range("1996-05-07", periods=len(rows), freq="30min")
    _save(rows.assign(y=rows["y"].eq("UP") * 1, timestamp=times), data / "elec2")


def text(source: Path, data: Path) -> None:
    lines = source.read_text("utf-8").splitlines()
    _save(pd.DataFrame({"text": list(filter(None, lines))}), data / "text" / source.stem)


def clinc150(source: Path, data: Path) -> None:
    rows = [(*pair, part) for part, pairs in json.loads(source.read_bytes()).items() for pair in pairs]
    _save(pd.DataFrame(rows, columns=["text", "intent", "part"]), data / "text/clinc150")


def _save(rows: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    rows.to_parquet(path.with_suffix(".parquet"), index=False)


_IMAGES = mnist, cifar10, cifar100, svhn, dtd, tiny_imagenet, imagenet
SETS = {work.__name__: work for work in (*_IMAGES, census, flights, covertype, elec2, text, clinc150)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["models", *SETS])
    parser.add_argument("source", type=Path, help="the download, or for `models` the data folder")
    parser.add_argument("output", type=Path, help="the data folder, or for `models` their folder")
    flags = parser.parse_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    (SETS | {"models": models})[flags.what](flags.source, flags.output)


if __name__ == "__main__":
    main()
