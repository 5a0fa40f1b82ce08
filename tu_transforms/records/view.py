"""A chunk under the names that the user gave its columns."""

import functools
import re
from collections.abc import Mapping

from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Chunk, Column, cell


class View:
    """Finds a column by its alias, in the chunk, or among the fields of the records' paths."""

    def __init__(self, chunk: Chunk, aliases: Mapping[str, str], path_pattern: str | None) -> None:
        self.chunk = chunk
        self._aliases = aliases
        self._from_paths = _path_columns(chunk, path_pattern) if path_pattern else {}

    def path(self, name: str) -> str:
        """Return where a column is looked for."""
        return self._aliases.get(name, name)

    def find(self, name: str, *, nested: bool = True) -> Column | None:
        """Return a column as it was read. Without `nested`, a nested field is found only by its whole path."""
        path = self.path(name)
        if path in self._from_paths:
            return self._from_paths[path]
        return self.chunk.find(path) if nested else self.chunk.at(path)

    def numbers(self, name: str) -> Column | None:
        """Return a column for use as numbers."""
        path = self.path(name)
        return self._from_paths[path] if path in self._from_paths else self.chunk.numbers(path)


@functools.cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return the expression for a pattern such as `{camera}/{timestamp}.jpg`, which matches the end of a path."""
    pieces = re.split(r"\{([A-Za-z_]\w*)\}", pattern)
    names, texts = pieces[1::2], pieces[::2]
    if not names or len(set(names)) < len(names) or any("{" in text or "}" in text for text in texts):
        raise SettingsError(
            f"`path_pattern` is {pattern!r}. Name each part once, as in '{{camera}}/{{timestamp}}.jpg'."
        )
    pieces[::2] = [re.escape(text).replace(r"\*", "[^/]*") for text in texts]
    pieces[1::2] = [f"(?P<{name}>[^/]+?)" for name in names]
    return re.compile(f"(?:^|/){''.join(pieces)}$")


def _path_columns(chunk: Chunk, pattern: str) -> dict[str, Column]:
    """Images each have a path of their own. The records of any other file share the file's."""
    expression, own = compile_pattern(pattern), chunk.at("path") if chunk.default_ids is not None else None
    if own is None:
        matches = [expression.search(chunk.source)] * len(chunk)
    else:
        matches = [expression.search(cell(own, row) or "") for row in range(len(chunk))]
    return {name: [found and found[name] for found in matches] for name in expression.groupindex}
