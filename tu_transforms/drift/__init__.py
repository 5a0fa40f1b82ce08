"""Has this window shifted? Summaries, their baseline, and the tests that compare the two."""
