"""The runners' results, which the command keeps to itself."""

from unittest import mock

import apache_beam as beam


def result_of(work):
    """Do some work, and return the result of the last pipeline that it ran."""
    results, run = [], beam.Pipeline.run

    def keep(pipeline, *arguments, **options):
        results.append(run(pipeline, *arguments, **options))
        return results[-1]

    with mock.patch.object(beam.Pipeline, "run", keep):
        work()
    return results[-1]
