"""The batch transform that builds a reference."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import apache_beam as beam

from tu_transforms.beam import counting
from tu_transforms.beam.chunking import Gather, chunks
from tu_transforms.beam.score import names
from tu_transforms.detect.detectors import served
from tu_transforms.detect.sample import Sample
from tu_transforms.detect.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.io import files, reference_file
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.slices import slices
from tu_transforms.scoring.building import MAX_CALIBRATION, Builder, Fitted, Pass, Piece
from tu_transforms.scoring.edge_choice import DEFAULT_SHARE, EdgeChoice
from tu_transforms.scoring.identity import PROBES
from tu_transforms.scoring.loading import ModelChoice, shared_cut_model, shared_model
from tu_transforms.scoring.threads import cores, in_parallel

if TYPE_CHECKING:
    from tu_transforms.model.model import Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class BuildJob:
    """What to build a reference from, and the steps of the build as Beam calls them."""

    model: ModelChoice
    output: str
    layout: Layout
    builder: Builder

    def loaded_model(self) -> "Model":
        return shared_cut_model(self.model, self.builder.edges) if self.builder.edges else shared_model(self.model)

    def fit_pieces(self, element: Any) -> Iterator[Piece]:
        model = self.loaded_model()
        return _pieces(element, model, functools.partial(self.builder.fit_piece, model, self.layout))

    def calibration_pieces(self, element: Any, fitted: Fitted) -> Iterator[Piece]:
        model, layout = self.loaded_model(), dataclasses.replace(self.layout, remembered=fitted.tally.binding)
        return _pieces(element, model, functools.partial(self.builder.calibration_piece, model, layout, fit=fitted.fit))

    def write(self, calibrated: Pass, fitted: Fitted) -> str:
        settings = {"model_choice": self.model.to_json(), "conversion": self.layout.conversion.to_json()}
        self.builder.reference(self.loaded_model(), fitted, calibrated, settings).write(self.output)
        return self.output


def _pieces(element: Any, model: "Model", work: Callable[[Chunk], Piece]) -> Iterator[Piece]:
    parts = (part for chunk in chunks(element) for part in slices(chunk, model.inputs, cores()))
    for read, piece in in_parallel(lambda part: (len(part), work(part)), parts):
        counting.count({"read": read})
        yield piece


class BuildSteps(beam.PTransform):
    """The two passes: Fréchet means of the training records, then the scores of the calibration records."""

    def __init__(self, job: BuildJob, calibration: beam.PCollection | None) -> None:
        super().__init__()
        self._job, self._calibration = job, calibration

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        if not records.is_bounded:
            raise SettingsError("BuildReference needs a bounded PCollection. Save the training records to files first.")
        job = self._job
        training = records | "Training" >> Gather()
        calibration = training if self._calibration is None else self._calibration | "Calibration" >> Gather()
        fitted = beam.pvalue.AsSingleton(
            training
            | "Diagrams" >> beam.FlatMap(job.fit_pieces)
            | "FrechetMeans" >> beam.CombineGlobally(_CombinePass(job.builder, PROBES))
            | "Fit" >> beam.Map(job.builder.fitted)
        )
        return (
            calibration
            | "Measure" >> beam.FlatMap(job.calibration_pieces, fitted)
            | "Quantiles" >> beam.CombineGlobally(_CombinePass(job.builder, MAX_CALIBRATION))
            | "Write" >> beam.Map(job.write, fitted)
        )


class BuildReference(BuildSteps):
    """Build a reference from a bounded PCollection of training records, as dicts or Arrow batches.

    The result is a PCollection that holds `output` once the reference is written.

    Args:
        model, output: paths.
        calibration: a PCollection of records that the model never saw. Without it a fifth of the input is held out.
        layers: the names of the layers to monitor.
        detectors: the costlier detectors to serve too, such as "nearest".
        initial_model, edge_criterion, edge_share: which edges "adversarial" keeps, as the flags of `tu reference`.
        sample: the share of the training records to fit on, above 0 and up to 1.
        window: a duration. The calibration records' windows of that length show what variation is normal.
        segment_by: a column. Each of its values is later compared with its own calibration records.
        features: the scalar columns that make up the model's one input, in order.
        columns: by input or feature, the dotted path where it is found if not under its own name.
        id_column, time_column: columns that are not features.
        signature, model_output, decision_threshold, allow_missing, resize, image_scale, preprocess: as the flags of
            `tu reference`. The reference stores them.
    """

    def __init__(
        self,
        *,
        model: files.PathLike,
        output: files.PathLike,
        calibration: beam.PCollection | None = None,
        layers: Sequence[str] | None = None,
        detectors: Sequence[str] = (),
        initial_model: files.PathLike | None = None,
        edge_criterion: str | None = None,
        edge_share: float = DEFAULT_SHARE,
        sample: float = 1.0,
        window: str | None = None,
        segment_by: str | None = None,
        features: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        id_column: str = "id",
        time_column: str = "timestamp",
        signature: str | None = None,
        model_output: str | None = None,
        decision_threshold: float | None = None,
        allow_missing: Sequence[str] = (),
        resize: str | None = None,
        image_scale: str | None = None,
        preprocess: str | None = None,
    ) -> None:
        reference_file.check_target(output)
        job = BuildJob(
            model=ModelChoice(
                files.absolute(model), names(layers) if layers else None, signature, model_output, decision_threshold
            ),
            output=files.absolute(output),
            layout=Layout(
                id_column=id_column,
                time_column=time_column,
                segment_column=segment_by,
                features=names(features),
                aliases=dict(columns or {}),
                conversion=Conversion(
                    allow_missing=names(allow_missing), resize=resize, image_scale=image_scale, preprocess=preprocess
                ),
            ),
            builder=Builder(
                hold_out=calibration is None,
                detectors=served(detectors),
                windowing=Windowing.parse(window) if window else None,
                edges=EdgeChoice.asked(served(detectors), edge_criterion, edge_share, initial_model),
                sample=sample,
            ),
        )
        super().__init__(job, calibration)


class _CombinePass(beam.CombineFn):
    def __init__(self, builder: Builder, sample_size: int) -> None:
        self._builder = builder
        self._sample_size = sample_size

    def create_accumulator(self) -> Pass:
        return Pass(Sample(self._sample_size))

    def add_input(self, state: Pass, piece: Piece) -> Pass:
        self._builder.add(state, piece)
        return state

    def merge_accumulators(self, states: Iterable[Pass]) -> Pass:
        remaining = iter(states)
        merged = next(remaining)
        for state in remaining:
            merged.merge(state)
        return merged

    def extract_output(self, state: Pass) -> Pass:
        return state
