"""Paging and the estimate of accuracy on real streams, in their real order. README.md has the method."""
