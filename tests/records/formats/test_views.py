"""View columns, as Polars writes them. pyarrow before 24 cannot measure them, which `make test-lowest` would show."""

import pyarrow as pa

from tests.support import stream


def test_an_arrow_file_with_view_columns_is_scored(world, tmp_path):
    data = stream([0])
    ids = data["id"].to_pylist()
    data = data.set_column(1, "id", pa.array(ids, pa.string_view()))
    with pa.ipc.new_file(tmp_path / "in.arrow", data.schema) as file:
        file.write(data)
    assert world.run(tmp_path / "in.arrow", tmp_path / "out").scores["id"] == sorted(ids)
