"""pandas's periods, which Arrow and Parquet store as a bare count since 1970, with its unit in the field's metadata."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NAME = "pandas.period"
_UNITS = {"Y-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us"}
_OLDER_NAMES = {"A-DEC": "Y-DEC", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us"}


def as_times(array: pa.Array, field: pa.Field) -> pa.Array:
    """Return periods as the times at which they begin, and any other column as it is."""
    metadata = field.metadata or {}
    if getattr(array.type, "extension_name", None) == _NAME:
        described = array.type.__arrow_ext_serialize__()
        array = array.storage
    elif metadata.get(b"ARROW:extension:name") == _NAME.encode():  # Arrow knows the type only once pandas has used it.
        described = metadata[b"ARROW:extension:metadata"]
    else:
        return array
    frequency = json.loads(described)["freq"].lstrip("0123456789")
    unit = _UNITS.get(_OLDER_NAMES.get(frequency, frequency))
    if unit is None:  # As text, such a period is refused where a time is wanted, and the message shows what it is.
        return pc.binary_join_element_wise(f"pandas period[{frequency}]", array.cast(pa.string()), " ")
    starts = array.fill_null(0).to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pa.array(starts, mask=np.asarray(array.is_null()))
