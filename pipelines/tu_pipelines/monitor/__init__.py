"""`tu monitor`: on files, following on one machine, and following on a cluster."""
