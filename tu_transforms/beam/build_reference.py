"""The batch transform that builds a reference."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tu_transforms.beam import counting
from tu_transforms.beam.job import JobTransform, MergeFn
from tu_transforms.beam.score import Gather, chunks
from tu_transforms.errors import SettingsError
from tu_transforms.fitting import clues, reference_file
from tu_transforms.fitting.building import Build
from tu_transforms.fitting.passes import FirstPass, Pass, PassPart
from tu_transforms.reference import Reference
from tu_transforms.settings import BuildSettings


class BuildReference(JobTransform, BuildSettings):
    """Build a reference from a bounded PCollection of training records, as dicts or Arrow batches.

    `calibration` is a PCollection of records that the model never saw. Without it a fifth of the input is held out.
    The result is a PCollection that holds `output` once the reference is written.
    """

    calibration: beam.PCollection | None = None

    def __post_init__(self) -> None:
        reference_file.check_target(self.output)
        self._take(Build.of(self, hold_out=self.calibration is None, shared=Shared()))

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        if not records.is_bounded:
            raise SettingsError("BuildReference needs a bounded PCollection. Save the training records to files first.")
        job: Build = self.job
        training = records | "Training" >> Gather()
        calibration = training if self.calibration is None else self.calibration | "Calibration" >> Gather()
        both = [training] if self.calibration is None else [training, calibration]
        shown = beam.pvalue.AsSingleton(
            both
            | "All records" >> beam.Flatten()
            | "Labels" >> beam.Map(_clues_in, job)
            | "Task" >> beam.CombineGlobally(clues.merged).with_output_types(Any)
        )
        first = beam.pvalue.AsSingleton(
            training
            | "Diagrams" >> beam.FlatMap(_fit_parts, job, shown)
            | "FrechetMeans" >> beam.CombineGlobally(_CombinePass(job.served))
            | "Fit" >> beam.Map(_first_pass, job, shown)
        )
        return (
            calibration
            | "Measure" >> beam.FlatMap(_calibration_parts, job, shown, first)
            | "Quantiles" >> beam.CombineGlobally(_CombinePass(job.served))
            | "Write" >> beam.Map(_write, job, shown, first)
        )


def _clues_in(element: Any, job: Build) -> Any:
    return job.clues_in(chunks(element))


def _fit_parts(element: Any, job: Build, shown: Any) -> Iterator[PassPart]:
    return _counted(job.knowing(shown).fit_parts(chunks(element)))


def _first_pass(state: Pass, job: Build, shown: Any) -> FirstPass:
    return job.knowing(shown).first_pass(state)


def _calibration_parts(element: Any, job: Build, shown: Any, first: FirstPass) -> Iterator[PassPart]:
    return _counted(job.knowing(shown).calibration_parts(chunks(element), first))


def _counted(parts: Iterable[PassPart]) -> Iterator[PassPart]:
    for part in parts:
        counting.count({"read": part.read})
        yield part


def _write(second: Pass, job: Build, shown: Any, first: FirstPass) -> str:
    Reference.built(job.knowing(shown).contents(second, first)).write(job.output)
    return str(job.output)


@dataclasses.dataclass
class _CombinePass(MergeFn):
    detectors: tuple[str, ...]

    def create_accumulator(self) -> Pass:
        return Pass()

    def add_input(self, state: Pass, part: PassPart) -> Pass:
        return state.add(part, self.detectors)

    def merge(self, one: Pass, other: Pass) -> Pass:
        return one.merge(other)
