"""Looking into PCollections."""

import apache_beam as beam


class Collected:
    """Gathers PCollections through files, since a runner copies the functions that it is given."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, elements):
        path = self.folder / name

        def append(element):
            with open(path, "a") as file:
                file.write(repr(element) + "\n")

        path.touch()
        _ = elements | f"Collect {name}" >> beam.Map(append)

    def __getitem__(self, name):
        return [eval(line) for line in (self.folder / name).read_text().splitlines()]
