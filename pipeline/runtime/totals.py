"""Adds up the shards' progress. It is a pure function of that, so weights carry on through any fault with no jump."""

from msgspec.structs import replace

from ..model.posterior import Posterior
from ..model.trail import Trail
from ..update.updater import Listener, Updater
from ..window.tables import DROPPED_TALLIES
from .messages import InFlight, Progress, Standing, TotalsSnapshot

_UNHEARD = Standing(0, 0, {})
_MOST_IN_FLIGHT = 4  # that are told apart, from one shard to another


class Totals:
    def __init__(self, trail: Trail, snapshot: TotalsSnapshot | None = None) -> None:
        self._trail = trail
        registry = trail.at(snapshot.revision).while_reading(snapshot.settled) if snapshot else trail.at(0)
        self.updater = Updater(registry, snapshot.updater if snapshot else None)
        self._state = snapshot or TotalsSnapshot(0, 0, self.updater.snapshot(), {}, {}, [], {}, 0)

    @property
    def watermark_ms(self) -> int:
        """The furthest event time up to which windows have been let close."""
        return self._state.watermark_ms

    @property
    def posteriors(self) -> list[Posterior]:
        names = self._trail.at(self._state.revision).entries
        return [self._shown(self.updater.posterior(name, shared=True)) for name in names]

    def snapshot(self) -> TotalsSnapshot:
        return replace(self._state, updater=self.updater.snapshot())

    def take(self, progress: Progress, listener: Listener | None, as_update: bool = True) -> bool:
        """Says whether it was news. With `as_update`, each experiment that has changed gets an update at once."""
        state, delta = self._state, progress.delta
        if progress.number <= state.numbers.get(progress.shard, -1):
            return False
        self._take_standing(progress)
        standings = self._standings()
        settled = max(state.settled, min(standing.settled for standing in standings))
        if progress.revision > state.revision:
            self._follow(progress.revision, settled, listener, as_update)
        if progress.revision < self._trail.at(state.revision).tallied_since:  # a recount tallies them instead
            delta = replace(delta, **dict.fromkeys(DROPPED_TALLIES, 0), ignored_goals=[])
        self.updater.add(delta)
        if progress.lost:
            self.updater.drop(0, 0, progress.lost, [])
        if settled > state.settled:
            self._follow(state.revision, settled, listener, as_update)
        for id in {id for standing in standings for id in standing.recounted}:
            self.updater.recounted(id, min(standing.recounted.get(id, 0) for standing in standings))
        return True

    def close_windows(self, listener: Listener | None, thinned: bool = False) -> None:
        """As far as the slowest shard allows."""
        time_ms = min(standing.watermark_ms for standing in self._standings())
        self._state.watermark_ms = max(self._state.watermark_ms, time_ms)
        self.updater.advance(time_ms, self._state.watermark_ms, self._telling(listener), thinned)

    def _take_standing(self, progress: Progress) -> None:
        state, shard = self._state, progress.shard
        before, heard = state.standings.get(shard, _UNHEARD), state.heard.setdefault(shard, {})
        state.numbers[shard], state.standings[shard] = progress.number, progress.standing
        heard |= {sender: max(number, heard.get(sender, -1)) for sender, number in progress.heard.items()}
        for receiver, number in progress.sent.items():
            same_way = [one for one in state.in_flight if (one.sender, one.receiver) == (shard, receiver)]
            if len(same_way) < _MOST_IN_FLIGHT:
                state.in_flight.append(InFlight(shard, receiver, number, before))
            else:  # the receiver is away, so the last one stands for those after it too
                same_way[-1].number = number
        state.in_flight = [
            one for one in state.in_flight if state.heard.get(one.receiver, {}).get(one.sender, -1) < one.number
        ]

    def _standings(self) -> list[Standing]:
        state = self._state
        own = [state.standings.get(shard, _UNHEARD) for shard in range(self._trail.registry.shards)]
        return own + [one.standing for one in state.in_flight]

    def _follow(self, revision: int, settled: int, listener: Listener | None, as_update: bool) -> None:
        state, registry = self._state, self._trail.at(revision)
        if registry.tallied_since > state.revision:
            self.updater.reset_dropped()
        state.revision, state.settled = revision, settled
        self.updater.follow(registry.while_reading(settled), self._telling(listener), as_update)

    def _telling(self, listener: Listener | None) -> Listener | None:
        return listener and (lambda posterior: listener(self._shown(posterior)))

    def _shown(self, posterior: Posterior) -> Posterior:
        """Clients must hear of a stop at once, though the events from before it may still be on their way."""
        stopped = self._trail.at(self._state.revision).entries[posterior.experiment].ended
        return replace(posterior, state="stopped") if stopped else posterior
