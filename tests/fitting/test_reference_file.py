from pathlib import Path

import pytest

from tu_transforms.errors import StorageError
from tu_transforms.fitting import reference_file
from tu_transforms.reference import Reference
from tu_transforms.scoring import scores


def test_a_reference_may_replace_a_reference_but_not_scores(tmp_path):
    path = tmp_path / "a.parquet"
    reference_file.write(path, {}, [])
    reference_file.check_target(path)
    path.write_bytes(
        scores.to_parquet(
            scores.schema(Reference.read(Path(__file__).parents[1] / "formats/v1/reference")).empty_table()
        )
    )
    with pytest.raises(StorageError, match="not a reference"):
        reference_file.check_target(path)
