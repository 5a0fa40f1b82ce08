"""Finding training records again by their places, which a reference keeps as FOLDER/FILE#POSITION."""

import collections
from collections.abc import Collection, Iterator, Sequence

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats.readers import is_image
from tu_transforms.records.parts import Part
from tu_transforms.report.lookup import rows_at
from tu_transforms.settings import Stated
from tu_transforms.storage import files


def find(places: Collection[str], patterns: Sequence[str], stated: Stated) -> Iterator[tuple[str, Chunk]]:
    """Yield places, each with a chunk of its one row. One that fits several sources, or none, is left out."""
    tables = []
    folders = collections.defaultdict(list)
    for path in find_files(patterns, stated.format)[0]:
        if is_image(path, stated.format):  # The source of an image is the folder that it was found from.
            folders[path.root].append(path)
        else:
            tables.append(path)
    sources = collections.defaultdict(list)
    for source in [*tables, *folders]:
        sources["/".join(files.as_unicode(source).split("/")[-2:])].append(source)
    wanted = collections.defaultdict(set)
    for place in places:
        name, _, position = place.rpartition("#")
        if len(sources[name]) == 1 and position.isdecimal():
            wanted[name].add(int(position))
    for name, positions in wanted.items():
        (source,) = sources[name]
        rows = (
            _images_at(folders[source], positions, stated) if source in folders else rows_at(source, positions, stated)
        )
        for row, chunk in rows:
            yield f"{name}#{row}", chunk


def _images_at(paths: Sequence[str], positions: Collection[int], stated: Stated) -> Iterator[tuple[int, Chunk]]:
    if max(positions) < len(paths):  # Else images are missing, and the others have moved up.
        for position in positions:
            yield position, next(Part(paths[position], stated=stated).chunks())
