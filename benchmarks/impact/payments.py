"""Two weeks of made-up card payments, with a daily cycle, rare fraud, two faults and a harmless campaign."""

import json

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from benchmarks.running import tu
from tu_transforms import read_alerts

START = pd.Timestamp("2026-11-02", tz="UTC")
GAPS = {"device_trust": 0.03, "account_age_days": 0.02, "distance_km": 0.1, "device_os": 0.05}
INCIDENTS = {"cents": (178, 208), "null": (249, 276), "campaign": (296, 336), "upper case": (100, 110)}
"""The hours at which each starts and ends. The last is put into a copy of the clean stream."""
_SKEWED = ["amount", "usual_amount", "balance", "account_age_days", "distance_km"]


def payments(first_day, days, random):
    hours = np.arange(first_day * 24, (first_day + days) * 24)
    hours = np.repeat(hours, random.poisson(380 - 285 * np.cos((hours - 3) * np.pi / 12)))
    count, hours = len(hours), np.sort(hours + random.random(len(hours)))
    angle, night = hours * np.pi / 12, np.cos((hours - 3) * np.pi / 24) ** 2

    def pick(**chances):
        return random.choice(list(chances), count, p=list(chances.values()))

    online, usual = random.random(count) < 0.3 + night / 2, random.lognormal(3.5, 0.6, count)
    late, daily = pick(bar=0.4, taxi=0.3, gaming=0.3), pick(food=0.4, fuel=0.2, travel=0.1, shops=0.3)
    rows = pd.DataFrame(
        {
            "region": pick(DE=0.35, FR=0.25, ES=0.18, IT=0.14, NL=0.08),
            "channel": np.where(online, pick(web=0.5, app=0.5), pick(pos=0.9, atm=0.1)),
            "merchant": np.where(random.random(count) < 0.05 + night / 4, late, daily),
            "card": pick(debit=0.6, credit=0.33, prepaid=0.07),
            "device_os": pick(android=0.4, ios=0.35, windows=0.2, other=0.05),
            "amount": usual * random.lognormal(-0.3 * night, 0.8),
            "usual_amount": usual,
            "hour_sin": np.sin(angle),
            "hour_cos": np.cos(angle),
        }
        | {name: random.lognormal(*of, count) for name, of in zip(_SKEWED[2:], [(7, 1), (6, 1), (2, 1.3)], strict=True)}
        | {"device_trust": random.beta(5, 2, count), "ip_risk": random.beta(1.2, 6, count)}
        | {"merchant_risk": random.beta(2, 8, count), "verified": random.integers(2, size=count)}
        | {name: random.poisson(mean, count) for name, mean in (("recent", 0.6), ("today", 3.6), ("declines", 0.15))}
        | {"session_pages": random.poisson(5, count), "items": random.poisson(2, count) + 1}
        | {f"profile_{index}": random.normal(size=count) for index in range(9)}
    )
    risk = rows.eval(
        "2.2 * log(amount) - 1.75 * log(usual_amount) - 9 * device_trust + 5 * ip_risk + 4 * merchant_risk - verified"
        "+ 0.8 * recent + 1.2 * declines - 0.6 * log(account_age_days) + 0.4 * log(distance_km) + 0.5 * profile_0"
    )
    risk += online + 1.3 * (rows["card"] == "prepaid") + 0.9 * (rows["merchant"] == "gaming") - 3.5
    rows = rows.round(3).assign(label=(random.random(count) < special.expit(risk)).astype(int))
    rows = rows.assign(**{name: rows[name].mask(random.random(count) < share) for name, share in GAPS.items()})
    times = START + pd.to_timedelta((hours * 3_600_000).astype(int), unit="ms")
    return rows.assign(timestamp=times, id=[f"{first_day}-{row}" for row in range(count)])


def make(folder, random):
    """Write the records and the model."""
    training, live = payments(-21, 14, random), payments(0, 14, random)
    training.to_parquet(folder / "train.parquet")
    payments(-7, 7, random).to_parquet(folder / "calib.parquet")
    live.to_parquet(folder / "live_clean.parquet")
    live.loc[_during(live, "cents") & (live["region"] == "ES"), "amount"] *= 100
    live.loc[_during(live, "null"), "device_trust"] = np.nan
    live["session_pages"] += random.poisson(7, len(live)) * _during(live, "campaign")
    live.to_parquet(folder / "live.parquet")
    trained(training, int(random.integers(1000))).save(folder / "v1.keras")


def trained(rows, seed=0):
    """Return a network that encodes and imputes its own inputs."""
    keras.utils.set_random_seed(seed)
    rows, labels = rows.drop(columns=["id", "timestamp", "label"]), rows["label"]
    inputs, encoded, values = {}, [], {}
    for name, column in rows.items():
        if pd.api.types.is_numeric_dtype(column):
            inputs[name], values[name] = keras.Input((1,), name=name), column.to_numpy("float32")[:, None]
            seen, x = (np.log1p(column), keras.ops.log1p(inputs[name])) if name in _SKEWED else (column, inputs[name])
            encoded.append(keras.ops.nan_to_num((x - float(seen.mean())) / float(seen.std())))
        else:
            inputs[name] = keras.Input((1,), name=name, dtype="string")
            values[name] = tf.constant(column.fillna("").to_numpy(object)[:, None])
            lookup = keras.layers.StringLookup(vocabulary=sorted(set(column.dropna())), output_mode="one_hot")
            encoded.append(lookup(inputs[name]))
    hidden = keras.layers.Dropout(0.2)(keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(encoded)))
    last = keras.layers.Dense(1, "sigmoid", bias_initializer=keras.initializers.Constant(-5))
    model = keras.Model(inputs, last(keras.layers.Dense(32, "relu")(hidden)))
    model.compile(keras.optimizers.Adam(2e-3), "binary_crossentropy")
    model.fit(values, labels.to_numpy(), batch_size=1024, epochs=6, verbose=0)
    return model


def _during(rows, incident):
    hours = (rows["timestamp"] - START) / pd.Timedelta(hours=1)
    return hours.between(*INCIDENTS[incident], inclusive="left")


def run(source, folder):
    """Monitor the payments in `source`, and print each alert with the hour of its window."""
    clean = pd.read_parquet(source / "live_clean.parquet")
    clean.loc[_during(clean, "upper case"), "channel"] = clean["channel"].str.upper()
    clean.to_parquet(folder / "upper.parquet")
    shared, reference = ["--model", source / "v1.keras", "--segment-by", "region"], folder / "payments_reference"
    records = ["--input", source / "train.parquet", "--calibration", source / "calib.parquet"]
    flags = ["--decision-threshold", 0.1, "--allow-missing", ",".join(GAPS)]
    tu("reference", *shared, *records, *flags, "--output", reference)
    print(f"\nPayments. The incidents' hours: {INCIDENTS}")
    for stream in (source / "live.parquet", folder / "upper.parquet"):
        output = folder / f"{stream.stem}_output"
        tu("monitor", *shared, "--reference", reference, "--input", stream, "--window", "1h", "--output", output)
        print(stream.name)
        for alert in read_alerts(output):
            hour, data = (alert.time - START) // pd.Timedelta(hours=1) - 1, alert.data
            print(f"  {hour:>3} {alert.subject:<14} {data['severity'] if alert.firing else 'over':<8} {data['column']}")
            if alert.firing and alert.segment is None:
                print(f"      {alert.message}")
        _print_recall(output, stream)


def _print_recall(output, stream):
    rows = [json.loads(line) for file in sorted(output.glob("windows/*")) for line in file.read_text().splitlines()]
    estimates = pd.DataFrame([row["estimate"] for row in rows if row["segment"] is None])
    truth = pd.read_parquet(stream).merge(pd.read_parquet(output / "scores")[["id", "predicted_class"]])
    name = "null" if stream.stem == "live" else "upper case"
    real = truth[_during(truth, name) & (truth["label"] == 1)]["predicted_class"].mean()
    estimated = estimates["recall"][slice(*INCIDENTS[name])].mean()
    print(f"  Recall during the {name}: {real:.2f}, estimated at {estimated:.2f}")
