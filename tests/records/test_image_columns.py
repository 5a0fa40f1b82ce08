import base64
import io
import warnings

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from tu_transforms.records import images
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec


def png():
    buffer = io.BytesIO()
    Image.new("L", (2, 2), 7).save(buffer, "PNG")
    return buffer.getvalue()


IMAGE = base64.b64encode(png()).decode()


@pytest.mark.parametrize(
    ("column", "rejected"),
    [
        (["", "", "", IMAGE], [0, 1, 2]),
        (pa.array(["n/a", IMAGE, IMAGE]), [0]),
        ([b"junk", b"junk", png()], [0, 1]),
        ([IMAGE, [7, 7, 7, 7], [7, 7, 7, 7]], [0]),
    ],
)
def test_an_odd_first_cell_spoils_only_its_own_row(column, rejected):
    chunk = Chunk("s", {"x": column}, np.arange(len(column)))
    assert sorted(decode(chunk, [InputSpec("x", "uint8", (4,))], Layout()).faults) == rejected


def test_decoding_leaves_the_warning_filters_of_other_threads_alone(monkeypatch):
    opened, seen, before = Image.open, [], list(warnings.filters)

    def spy(*arguments, **options):
        seen.append(list(warnings.filters))
        return opened(*arguments, **options)

    monkeypatch.setattr(Image, "open", spy)
    assert images.pixels(png()).shape == (2, 2, 1)
    assert seen == [before]
