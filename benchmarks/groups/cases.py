"""A reference, fresh records like its own, and records of kinds that it has never seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.running import measures_of
from tu_transforms import Model, Reference, Scorer
from tu_transforms.threads import in_parallel

_TOPICS = 50
_TOPIC_RECORDS = 30


@dataclass
class Case:
    """`kinds` is 0 for a fresh record, and else the number of its new kind. A record's id is its row."""

    reference: Reference
    measures: dict
    kinds: np.ndarray
    vectors: np.ndarray | None = None
    training: np.ndarray | None = None

    @classmethod
    def of(cls, model, reference, clean, new, **vectors):
        measures = measures_of(Scorer(model, reference), np.concatenate([clean, *new]))
        kinds = np.repeat(np.arange(len(new) + 1), [len(clean), *map(len, new)])
        return cls(reference, measures | {"id": np.arange(len(kinds)).astype(str).astype(object)}, kinds, **vectors)

    def windows(self, size, members, count, random):
        """Return the rows of windows, in which the new kinds take turns to have so many members."""
        clean = np.flatnonzero(self.kinds == 0)
        new = (np.flatnonzero(self.kinds == 1 + turn % self.kinds.max()) for turn in range(count))
        parts = ((random.choice(rows, members, replace=False), random.permutation(clean)) for rows in new)
        return [np.concatenate(both)[:size] for both in parts]


def requests(data):
    table = pd.read_parquet(data / "text/clinc150.parquet")
    return table[table["intent"] != "oos"].reset_index(drop=True)


def embedded(encoder, texts):
    model = Model.load(encoder)
    parts = np.array_split(np.array(list(texts), object), len(texts) // 500)
    return np.vstack([forward.outputs for forward in in_parallel(model.forward, parts)])


def intents(table, vectors, third, is_published, random):
    """Two thirds of the intents are known. Their records are shuffled, or else keep their published parts."""
    new = _third(table, third)
    known = random.permutation(np.flatnonzero(~table["intent"].isin(new)))
    if is_published:
        known = known[np.argsort(table["part"].map({"train": 0, "val": 1, "test": 2}).to_numpy()[known], kind="stable")]
    training, calibration, clean = (vectors[rows] for rows in np.split(known, [10_000, 12_000]))
    reference = Reference.fit(None, {"v": training}, calibration={"v": calibration}, vector_column="v")
    topics = [vectors[table["intent"] == name] for name in new]
    return Case.of(None, reference, clean, topics, vectors=np.concatenate([clean, *topics]), training=training)


def reviews(data, model, third, random):
    """The model has learnt from the training records, and has never seen the others."""
    training, *others = (pd.read_parquet(data / f"text/sst2_{part}.parquet") for part in ("train", "test", "dev"))
    fresh = random.permutation(np.array(list(pd.concat(others)["text"]), object))
    sampled = list(random.permutation(np.array(list(training["text"]), object))[:3000])
    reference = Reference.fit(model, {"text": sampled}, calibration={"text": list(fresh[:1000])})
    table = requests(data)
    texts = (np.array(list(table["text"][table["intent"] == name]), object) for name in _third(table, third))
    return Case.of(model, reference, fresh[1000:], [random.permutation(one)[:_TOPIC_RECORDS] for one in texts])


def classes(data, dataset, seed, random):
    """A LeNet has learnt five of the ten classes."""
    from benchmarks import datasets, networks

    model = networks.trained(data, dataset, "lenet", seed)
    (x, y), (test, labels) = (datasets.images(data, dataset, split) for split in ("train", "test"))
    fresh = random.permutation(test[labels < networks.KNOWN_CLASSES])
    training = random.permutation(x[y < networks.KNOWN_CLASSES])[:10_000]
    reference = Reference.fit(model, training, calibration=fresh[:2000])
    return Case.of(
        model, reference, fresh[2000:], [test[labels == label] for label in range(networks.KNOWN_CLASSES, 10)]
    )


def _third(table, third):
    names = np.random.default_rng(0).permutation(sorted(set(table["intent"])))
    return names[third * _TOPICS : (third + 1) * _TOPICS]
