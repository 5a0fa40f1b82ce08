"""Decimals as Avro and Confluent's Protobuf type hold them."""

import decimal

_MAX_BYTES = 512  # Converting takes time by the square of the length.
_EXACT = decimal.Context(prec=3 * _MAX_BYTES, traps=[])


def to_decimal(digits: bytes, scale: int) -> decimal.Decimal:
    """Return the number whose digits are a big-endian integer, with `scale` of them after the point."""
    if len(digits) > _MAX_BYTES:
        raise ValueError(f"a decimal of {len(digits):,} bytes, where the limit is {_MAX_BYTES}")
    return decimal.Decimal(int.from_bytes(digits, signed=True)).scaleb(-scale, _EXACT)
