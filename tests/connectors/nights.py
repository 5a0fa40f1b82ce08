"""Runs that each write some alerts, and deliver them with what the run before left undone."""

from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.outbox import Outbox
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines


class Nights:
    def __init__(self, path, address):
        self.path, self.address, self.folder, self.count = path, address, None, 0

    def start(self, *alerts):
        earlier, self.folder = self.folder, OutputFolder(str(self.path / f"night-{self.count}"))
        self.count += 1
        files.write(self.folder.file("alerts", 0), json_lines(alerts))
        outbox = Outbox(self.folder, "shop", [Route("alerts", parse(self.address))], earlier)
        outbox.start()
        return outbox

    def run(self, *alerts):
        """Say whether the sink is up at the end."""
        return not self.start(*alerts).close(10)

    def kept(self):
        sent = self.folder.read_deliveries()
        return [kept["alert"] for queue in sent.refused[sent.in_use[0]].values() for kept in queue]
