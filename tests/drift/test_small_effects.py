"""What is small and matters, such as a rare category, and what is small and does not, such as rounding."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPClassifier

from tests.support import tu
from tu_transforms import Monitor, Reference
from tu_transforms.drift import cells
from tu_transforms.drift.cells import ABOVE, INSIDE, MAX_COLUMNS, MISSING, UNSEEN, Column
from tu_transforms.errors import InputError, SettingsError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CODES = np.arange(100, 500, 10)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def records(random, c):
    return pd.DataFrame({"a": random.normal(size=len(c)), "b": random.normal(size=len(c)), "c": c})


def fitted(table, labels):
    return MLPClassifier((8,), learning_rate_init=0.02, max_iter=15, random_state=0).fit(table, labels)


@pytest.fixture(scope="module")
def model():
    """It follows `a` and `b`, and does not use `c`, so that only the test of columns sees what happens there."""
    table = records(np.random.default_rng(1), np.zeros(1000))
    network = fitted(table, 2 * table.a > table.b)
    network.coefs_[0][2] = 0
    return network


def reference_of(model, random, draw, count=4000, **settings):
    return Reference.fit(model, records(random, draw(count)), calibration=records(random, draw(count)), **settings)


def alerts_of(model, reference, live, **settings):
    monitor = Monitor(model, reference, window=str(len(live) // 2), **settings)
    events = monitor.observe(live).alerts + monitor.close().alerts
    return [event["data"] for event in events if event["type"] == "tu.alarm.firing"]


def cause(alerts):
    column = alerts[0]["columns"][0]
    return column["name"], column["finding"]


@pytest.mark.parametrize(
    ("levels", "spoil"),
    [
        ([0.0], lambda c: c + 1e-12 * np.cos(np.arange(len(c)))),
        ([1 / 3], lambda c: c.round(2)),
        ([1 / 3, 2 / 3, 1], lambda c: c.round(4)),
        ([1 / 3, 2 / 3, 1], lambda c: c.round(2)),
        ([0.33, 0.67, 1], lambda c: (3 * c).round() / 3),
        ([0.1, 0.2, 0.7], np.float32),
        (np.arange(1, 24) / 24, lambda c: c.round(2)),
        (CODES, lambda c: c + 1e-4),
        ([*[0.0] * 3000, *np.linspace(0.01, 30, 1000)], lambda c: c + 1e-12 * np.cos(np.arange(len(c)))),
    ],
)
def test_rounding_and_residues_are_no_incident(model, random, levels, spoil):
    reference = reference_of(model, random, lambda count: random.choice(levels, count))
    clean = random.choice(levels, 2000)
    column = reference.columns[2]
    assert (column.cells(np.float32(spoil(clean))) == column.cells(np.float32(clean))).all()
    assert not alerts_of(model, reference, records(random, spoil(clean)))


def test_residues_in_the_training_records_make_no_levels(random):
    values = random.choice([0, 1], 1000) + random.normal(0, 1e-12, 1000)
    assert Column.of_numbers("c", "0/0", np.float32(values)).levels == [0, 1]
    assert Column.of_numbers("c", "0/0", random.normal(0, 1e-12, 1000)).levels == [0]
    tiny = 1e-12 * random.random(1000)
    assert set(Column.of_numbers("c", "0/0", tiny).cells(tiny)) == set(INSIDE)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 0.01), (2024, 2025), (1e-4, 2e-4)])
def test_a_constant_that_really_changes_shows(model, random, before, after):
    reference = reference_of(model, random, lambda count: np.full(count, before), 1000)
    assert cause(alerts_of(model, reference, records(random, np.full(1000, after)))) == ("c", "range")


@pytest.mark.parametrize("code", [305, 301])
def test_a_new_integer_code_is_unseen_and_quoted(model, random, code):
    reference = reference_of(model, random, lambda count: random.choice(CODES, count))
    live = np.where(random.random(2000) < 0.1, code, random.choice(CODES, 2000))
    alerts = alerts_of(model, reference, records(random, live))
    assert cause(alerts) == ("c", "unseen")
    assert f"such as '{code}'" in alerts[0]["message"]
    assert reference.columns[2].is_ordered
    assert not np.isnan(reference.impact["changes"][2, UNSEEN]).any()


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, count: random.poisson(30, count),
        lambda random, count: random.geometric(0.05, count),
        lambda random, count: random.zipf(2, count),
        lambda random, count: random.lognormal(4, 1, count).round(),
        lambda random, count: random.integers(900, size=count),
        lambda random, count: random.integers(18, 90, count),
    ],
)
@pytest.mark.parametrize("count", [300, 3000, 10_000])
def test_counts_and_quantities_have_no_unseen_values(random, draw, count):
    column = Column.of_numbers("c", "0/0", np.float32(draw(random, count)))
    assert UNSEEN not in column.cells(np.float32(draw(random, 50_000)))


def test_neither_a_short_tail_nor_copies_exhaust_a_column(random):
    tailed = Column.of_numbers("c", "0/0", np.float32(np.repeat([0, 1, 2, 3, 5, 9], [900, 70, 20, 7, 2, 1])))
    assert UNSEEN not in tailed.cells(np.arange(10.0))
    copied = np.float32(np.tile(random.integers(5000, size=200), 20))
    assert not Column.of_numbers("c", "0/0", copied, np.arange(200)).is_closed


def test_a_categorical_column_has_cells_by_frequency(model, random):
    def draw(count):
        return random.choice([7, 30, 2], count, p=[0.6, 0.39, 0.01])

    reference = reference_of(model, random, draw, categorical="c")
    column = reference.columns[2]
    assert not column.is_ordered
    assert column.cells(np.float32([7, 30, 2, 8, 99, np.nan])).tolist() == [*INSIDE[:3], UNSEEN, UNSEEN, MISSING]
    assert list(column.examples().values()) == [None, 7, 30, 2]
    live = draw(4000)
    assert not alerts_of(model, reference, records(random, live))
    for code, words in ((99, "`c` has an unseen value, such as '99',"), (2, "`c` is 2 in")):
        live[::20] = code
        assert words in alerts_of(model, reference, records(random, live))[0]["message"]


@pytest.mark.parametrize("min_effect", [0.25, 1])
@pytest.mark.parametrize(
    ("levels", "usual", "now", "words"),
    [
        ([0, 1], [0.996, 0.004], [0.98, 0.02], "`c` is 1 in"),
        ([0, 1, 2], [0.5, 0.012, 0.488], [0.5, 0, 0.5], "`c` is 1 in 0%"),
        ([0, 1, 2], [0.5, 0.004, 0.496], [0.6, 0.02, 0.38], "`c` is 1 in"),
        ([0, 1, 2], [0.5, 0, 0.5], [0.5, 0.01, 0.49], "`c` has an unseen value"),
        ([0, 1, 2], [0.5, 0.5, 0], [0.5, 0.49, 0.01], "`c` is above 1"),
    ],
)
def test_a_rare_level_that_surges_or_disappears_is_an_incident(model, random, levels, usual, now, words, min_effect):
    reference = reference_of(model, random, lambda count: random.choice(levels, count, p=usual), 6000)
    live = records(random, random.choice(levels, 10_000, p=now))
    assert words in alerts_of(model, reference, live, min_effect=min_effect)[0]["message"]


def prepared(record):
    """Stand in for a user's own encoding, with the fields `kind` and `code` behind the model's third input."""
    return [record["a"], np.nan_to_num(record["b"] or 0), len(record["kind"]) + record["code"]]


def test_rare_texts_gaps_and_codes_among_the_users_own_columns(model, random):
    def orders(count, gift=0.004, gaps=0.004, code=0.004):
        table = records(random, np.zeros(count)).drop(columns="c")
        table.loc[random.random(count) < gaps, "b"] = np.nan
        kinds = random.choice(["card", "cash", "voucher"], count, p=[0.5, 0.5 - gift, gift])
        return table.assign(kind=kinds, code=np.where(random.random(count) < code, 9, 4))

    settings = {"preprocess": f"{__name__}:prepared"}
    reference = Reference.fit(model, orders(1500), calibration=orders(5000), categorical="code", **settings)
    for change, words in (
        ("gift", "`kind` is 'voucher' in"),
        ("gaps", "`b` is missing in"),
        ("code", "`code` is 9 in"),
    ):
        assert words in alerts_of(model, reference, orders(6000, **{change: 0.025}), **settings)[0]["message"]


def test_a_rare_level_that_came_in_bursts_before_is_excused(model, random):
    def hours(shares):
        table = records(random, 1.0 * (random.random(2000 * len(shares)) < np.repeat(shares, 2000)))
        return table.assign(timestamp=pd.date_range("2026-01-05", periods=len(table), freq="1800ms"))

    calibration = hours([0.03, 0, 0, 0, 0] * 2)
    live = hours([0.03, 0.03])
    for known, is_shifted in ((calibration.drop(columns="timestamp"), True), (calibration, False)):
        reference = Reference.fit(model, hours([0.006]), calibration=known)
        monitor = Monitor(model, reference, window="1h")
        assert [row["shifted"] for row in monitor.observe(live).windows + monitor.close().windows] == [is_shifted] * 2


def test_neither_a_doubled_level_nor_a_tail_of_a_quantity_is_an_incident(model, random):
    reference = reference_of(model, random, lambda count: 1.0 * (random.random(count) < 0.02), 6000)
    assert not alerts_of(model, reference, records(random, 1.0 * (random.random(10_000) < 0.04)))
    reference = reference_of(model, random, random.random, 6000)
    live = random.random(10_000)
    live[::70] = 0.9995
    assert not alerts_of(model, reference, records(random, live))


@pytest.mark.parametrize("share", [0.02, 0])
def test_a_rare_class_that_surges_or_disappears_is_an_incident(random, share):
    def payments(count, share):
        table = records(random, np.zeros(count))
        return table.assign(a=table.a + 10 * (random.random(count) < share))

    balanced = payments(2000, 0.5)
    model = fitted(balanced, (balanced.a > 5).astype(int))
    reference = Reference.fit(model, payments(5000, 0.004), calibration=payments(15_000, 0.004))
    assert not alerts_of(model, reference, payments(20_000, 0.004))
    alerts = alerts_of(model, reference, payments(20_000, share), min_effect=1)
    assert [alert["kind"] for alert in alerts] == ["class_mix"]
    assert "class 1 is" in alerts[0]["message"]


def test_copies_of_calibration_records_count_once(model, random):
    train = records(random, random.random(2000))
    with pytest.raises(InputError, match=r"copies.*Only 40 distinct"):
        Reference.fit(model, train, calibration=pd.concat([records(random, random.random(40))] * 100))
    for copies in (2, 30):
        reference = Reference.fit(model, train, calibration=pd.concat([records(random, random.random(200))] * copies))
        assert reference.calibration_counts.sum() == 200
    assert not alerts_of(model, reference, records(random, random.random(4000)))


@pytest.mark.parametrize("settings", [{}, {"sample": 0.5}])
def test_discrete_records_keep_their_copies(model, random, settings):
    train, held_out = (pd.DataFrame(random.poisson(0.3, (n, 3)), columns=list("abc")) for n in (1000, 5000))
    assert Reference.fit(model, train, calibration=held_out, **settings).calibration_counts.sum() == 5000


def test_an_ignored_column_is_measured_but_never_named(model, random):
    train = records(random, random.random(2000))
    live = records(random, 100 + random.random(1000))
    plain = Reference.fit(model, train)
    ignoring = Reference.fit(model, train, ignore_column="c")
    assert [column.is_ignored for column in ignoring.columns] == [False, False, True]
    assert cause(alerts_of(model, plain, live)) == ("c", "range")
    assert not alerts_of(model, ignoring, live)
    assert Reference.fit(model, train, ignore_columns=["c"]).id == ignoring.id
    assert len({plain.id, ignoring.id, Reference.fit(model, train, categorical="c").id}) == 3


def test_ignored_columns_leave_their_places_to_others(random):
    table = pd.DataFrame(random.integers(2, size=(150, 300)), columns=[f"c{k}" for k in range(300)])
    columns = Reference.fit(fitted(table, table.c0), table, ignore_column=["c0", "c1", "c299"]).columns
    assert [column.name for column in columns if column.is_ignored] == ["c0", "c1", "c299"]
    assert sum(not column.is_ignored for column in columns) == MAX_COLUMNS


@pytest.mark.parametrize("setting", ["categorical", "ignore_column"])
def test_a_name_that_is_not_watched_is_refused(model, random, setting):
    with pytest.raises(SettingsError, match=f"`{setting}` names 'd'.*'a', 'b', 'c'"):
        Reference.fit(model, records(random, np.zeros(500)), **{setting: ["c", "d"]})


def test_the_command_takes_and_shows_both_choices(world, tmp_path):
    flags = ["reference", "--model", world.model, "--input", world.train, "--output", tmp_path / "ref"]
    assert "--ignore-column names 'y'" in tu(*flags, "--ignore-column", "y", status=2).err
    (tmp_path / "tu.toml").write_text('ignore-column = ["x[0]", "x[2]"]')
    tu(*flags, "--categorical", "x[1]", "--config", tmp_path / "tu.toml")
    assert "  categorical  x[1]\n  ignored      x[0], x[2]\n" in tu("inspect", tmp_path / "ref").out


def test_a_discrete_column_of_format_2_knows_its_levels():
    column = Column.of_numbers("c", "0/0", np.float32([1 / 3, 1] * 50))
    stored = {name: getattr(column, name) for name in ("name", "key", "edges", "typical", "is_discrete", "categories")}
    (restored,) = cells.restored(np.array([json.dumps(stored)]))
    assert restored.cells(np.float32([0.33, 0.5, 1, 1.1])).tolist() == [INSIDE[0], UNSEEN, INSIDE[1], ABOVE[0]]
