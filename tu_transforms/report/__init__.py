"""One page about a monitor's results. It needs neither the model nor the reference."""
