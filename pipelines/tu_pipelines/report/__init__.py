"""`tu report`: one page about a monitor's output. It needs neither the model nor the reference."""
