"""All the counters that front ends share: a table for the server, one for each engine and one for each model."""

from talkwire.service.counters import KEYLESS, Counters, Tally


class _EngineCounters(Counters):
    """An engine counts its own turns, but a key's turns add up over all engines."""

    def __init__(self, server: Counters) -> None:
        super().__init__(server.front_ends)
        self._server, self.keys = server, server.keys

    def tally(self, column: int) -> Tally:
        return self._server.tally(column) if column >= KEYLESS else super().tally(column)


class Tables:
    """The tables in shared memory. They can be given to a new process."""

    def __init__(self, engines: int, models: int, front_ends: int = 1, keys: int = 0) -> None:
        self.server = Counters(front_ends, keys)
        self.engines: list[Counters] = [_EngineCounters(self.server) for _ in range(engines)]
        self.models = [Counters(front_ends) for _ in range(models)]

    def write_as(self, front_end: int) -> None:
        """Say which front end this process is. Call it before any tally is made."""
        for table in (self.server, *self.engines, *self.models):
            table.own = front_end

    def clear(self, front_end: int) -> None:
        """Forget what a dead front end held."""
        for table in (self.server, *self.engines):
            table.clear(front_end)
