"""Building a reference, and its Parquet form."""
