"""The commands other than `tu reference`, `tu monitor` and `tu report`."""
