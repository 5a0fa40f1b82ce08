"""Labels that come late: reading them, joining them to their records, and judging what they show."""
