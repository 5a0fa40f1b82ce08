"""Finding training records again by their places, which a reference keeps as FOLDER/FILE#POSITION.

One of several records of a request has /PLACE after that.
An image file has the folder that it was found from, and then its path below that.
"""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats.readers import is_image
from tu_transforms.records.parts import Part
from tu_transforms.report.lookup import rows_at
from tu_transforms.settings import Stated
from tu_transforms.storage import files


def find(
    places: Collection[str], patterns: Sequence[str], stated: Stated, unpack: Callable[[Chunk], Chunk]
) -> Iterator[tuple[str, Chunk]]:
    """Yield places, each with a chunk of its one row. One that fits several files, or none, is left out."""
    named = collections.defaultdict(list)
    for path in find_files(patterns, stated.format)[0]:
        name = files.as_unicode(path)
        if is_image(path, stated.format):
            root = files.as_unicode(path.root)
            named[f"{_ending(root)}/{name.removeprefix(files.join(root, ''))}"].append(path)
        else:
            named[_ending(name)].append(path)
    wanted = collections.defaultdict(set)
    for place in places:
        name, _, rest = place.rpartition("#")
        position = rest.partition("/")[0]
        if len(named[place]) == 1:
            yield place, next(Part(named[place][0], stated=stated).chunks())
        elif len(named[name]) == 1 and position.isdecimal():
            wanted[name].add(int(position))
    for name, positions in wanted.items():
        for row, chunk in rows_at(named[name][0], positions, stated):
            records = unpack(chunk)
            for index, suffix in enumerate(records.suffixes()):
                if (place := f"{name}#{row}{suffix}") in places:
                    yield place, records.between(index, index + 1)


def _ending(path: str) -> str:
    return "/".join(path.split("/")[-2:])
