"""CSV and TSV files, with the rules for their headers and numbers."""
