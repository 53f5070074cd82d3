"""Joins responses to allocations, whichever comes first. It reads no clock, so the same input gives the same state."""

from collections.abc import Iterator

import numpy as np

from ...agents.state import State
from ..model.catalog import Catalog
from ..model.events import Details, Events
from ..model.sums import columns_of, filled, pick
from ..native.kernel import Array
from .aliases import Aliases, AliasesSnapshot
from .credits import CREDIT, Credits
from .dropped import tally_dropped
from .enrolments import ARRIVED_S, CONTESTED, ENROLMENT, OPENED, Enrolments
from .forgetting import enrolments_to_keep, responses_to_keep
from .journal import CHANGE, JOINED, Credited, Journal, Tallied
from .lists import Lists, ListsSnapshot, Names
from .responses import HELD, matter, offers, tally_offers
from .table import NOWHERE, renumbered

_QUIET_SWEEP_S = 3600  # a sweep that little traffic has paid for comes no more often


class JoinSnapshot(State):
    enrolments: Array
    extras: Array
    responses: ListsSnapshot
    credits: ListsSnapshot
    aliases: AliasesSnapshot
    newest_ms: Array  # of each experiment's allocations
    now_s: int  # the log's time up to which all has been read; 0 until it is known
    swept_s: int
    unswept: int  # events since then

    @classmethod
    def none(cls) -> "JoinSnapshot":
        lists = Lists.none(HELD), Lists.none(CREDIT), AliasesSnapshot.none()
        return cls(np.zeros(0, ENROLMENT), np.zeros(0, np.uint32), *lists, np.zeros(0, np.int64), 0, 0, 0)


class Join:
    def __init__(self, catalog: Catalog, snapshot: JoinSnapshot | None = None) -> None:
        snapshot = snapshot or JoinSnapshot.none()
        self.enrolments = Enrolments(catalog, snapshot.enrolments, snapshot.extras)
        self.responses = Lists(snapshot.responses)
        self.credits = Credits(snapshot.credits, self.enrolments, self.responses)
        self._aliases = Aliases(snapshot.aliases, self.responses)
        self._newest_ms, self._now_s = snapshot.newest_ms, snapshot.now_s
        self._swept_s, self._unswept = snapshot.swept_s, snapshot.unswept
        self.follow(catalog)

    @property
    def catalog(self) -> Catalog:
        return self.enrolments.catalog

    @property
    def units(self) -> int:
        return len(self.enrolments)

    @property
    def stored_bytes(self) -> int:
        lists = self.responses, self.credits.lists, self._aliases.links
        held = self.enrolments.rows.nbytes + self.enrolments.extras.nbytes
        return held + sum(one.nodes.nbytes + one.rows.nbytes for one in lists)

    def snapshot(self) -> JoinSnapshot:
        """Take what is `onward` first. It shares the join's arrays, so pack it and drop it before the join goes on."""
        return JoinSnapshot(
            enrolments=self.enrolments.rows,
            extras=self.enrolments.extras,
            responses=self.responses.snapshot(),
            credits=self.credits.lists.snapshot(),
            aliases=self._aliases.snapshot(),
            newest_ms=self._newest_ms,
            now_s=self._now_s,
            swept_s=self._swept_s,
            unswept=self._unswept,
        )

    def follow(self, catalog: Catalog) -> None:
        """Takes up new settings, and frees what stopped experiments held."""
        was_live, self.enrolments.catalog = self.catalog.experiments["live"], catalog
        self._newest_ms = np.pad(self._newest_ms, (0, len(catalog.experiments) - len(self._newest_ms)))
        if (was_live & ~catalog.experiments["live"][: len(was_live)]).any():
            self._sweep()

    def add(self, events: Events, arrived_ms: int) -> Iterator[Journal]:
        """Read the journal to its end. `arrived_ms` is the log's time, or 0 while that is not known."""
        self._arrived_s = max(_seconds(arrived_ms), self._now_s)
        self._unswept += len(events)
        tallied = tally_dropped(events, self.catalog)
        for entry in self._steps(events, tallied):
            if isinstance(entry, Credited):
                self._aliases.write_receipts(entry.changes)
            yield entry
        self._newest_ms = np.maximum(self._newest_ms, tallied.allocations["newest_ms"])
        yield tallied

    def forget_links(self) -> None:
        self._aliases.links.keep(np.zeros(len(self._aliases.links), bool))

    def onward(self) -> Events:
        """What this shard has for the others and for itself, as a source of its own."""
        return self._aliases.onward()

    def forget(self, read_until_ms: int) -> None:
        """Takes the log's time up to which all inputs have been read, so that an outage makes nothing old.

        It sweeps twice in each `remember`, so nothing is held for more than twice that.
        """
        self._keep_time(_seconds(read_until_ms))
        rules, passed_s = self.catalog.experiments, self._now_s - self._swept_s
        paid_for = passed_s >= _QUIET_SWEEP_S or 4 * self._unswept > self.units + len(self.responses)
        if paid_for and 2000 * passed_s >= rules["remember_ms"].min(initial=1 << 62, where=rules["live"]):
            self._sweep()

    def _steps(self, events: Events, tallied: Tallied) -> Iterator[Journal]:
        if len(events.allocations):
            yield from self._allocate(events, tallied.allocations)
        if len(events.links):
            yield from self._link(events.links, tallied)
        if len(events.responses):
            yield from self._respond(events.responses, tallied.responses)
        if len(events.anonymous):
            yield self._respond_anonymously(events.anonymous, tallied.responses)
        if len(events.receipts):
            self._aliases.take_receipts(events.receipts, tallied.responses)

    def _allocate(self, events: Events, tallies: Array) -> Iterator[Journal]:
        allocations, experiment_of = events.allocations, self.catalog.arms["experiment"]
        enrolled, fates = self.enrolments.enrol(events, self._arrived_s, tallies)
        yield enrolled
        if len(contested := np.flatnonzero(fates == CONTESTED)):
            # In order of time, so that each unit changes hands once.
            own = events.select(allocations=contested[allocations["time"][contested].argsort(kind="stable")])
            credits = self.credits.of(own.allocations, experiment_of[own.allocations["arm"]])
            yield from self.credits.describe(credits, -1)
            yield from self.enrolments.reenrol(own, self._arrived_s, tallies)
            yield from self.credits.settle(credits)
        if len(self.responses):
            heads = self.responses.heads(Names.of(allocations))
            awaited = np.flatnonzero((heads != NOWHERE) & (fates == OPENED))
            rows, list_of = self.responses.walk(heads[awaited])
            experiments = experiment_of[allocations["arm"][awaited]][list_of]
            yield from self._credit(rows[::-1].copy(), experiments[::-1].astype(np.int64))

    def _link(self, links: Array, tallied: Tallied) -> Iterator[Journal]:
        new, rejected = self._aliases.link(links)
        tallied.rejected += rejected
        responses, links = self._aliases.waiting_for(new)
        if len(responses):
            # What the alias was credited with itself is counted again, so that it sends its receipts.
            live = np.flatnonzero(self.catalog.experiments["live"])
            aliases = self.responses.nodes.take(responses[self.responses.rows["origin"][responses] == 0])
            credits = self.credits.of(aliases.repeat(len(live)), np.tile(live, len(aliases)))
            yield from self.credits.describe(credits, -1)
            self._aliases.copy(responses[::-1], links[::-1])
            yield from self.credits.describe(credits, 1)

    def _respond(self, responses: Array, tallies: Array) -> Iterator[Journal]:
        tally_offers(self.catalog.experiments, self.catalog.metrics, responses, tallies)
        responses = pick(responses, matter(responses, self.catalog))
        added = self.responses.push(Names.of(responses))
        filled(self.responses.rows[added], columns_of(responses))
        self.responses.rows["copy"][added] = responses["origin"] != 0
        self.responses.rows["arrived_s"][added][responses["arrived_s"] == 0] = self._arrived_s
        rows = np.arange(added.start, added.stop)
        if len(self._aliases.links):
            self._aliases.copy(*self._aliases.linked_to(rows))
        yield from self._credit(rows, np.full(len(rows), NOWHERE))

    def _credit(self, rows: Array, only: Array) -> Iterator[Journal]:
        held = self.responses.nodes, self.responses.rows
        return self.credits.add(offers(self.enrolments.table, self.catalog.metrics, *held, rows, only, self._now_s))

    def _respond_anonymously(self, responses: Array, tallies: Array) -> Credited:
        rules = self.catalog.experiments.take(self.catalog.arms["experiment"][responses["arm"]])
        metric, converts = rules["first_metric"], responses["value"] > 0
        np.add.at(tallies["offered"], metric, rules["live"])
        np.add.at(tallies["zero"], metric, rules["live"] & ~converts)
        np.maximum.at(tallies["newest_ms"], metric, responses["time"])
        changes = np.zeros(len(responses), CHANGE)
        changes["arm"], changes["metric"], changes["status"] = responses["arm"], metric, JOINED
        changes["allocated"] = changes["responded"] = responses["time"]
        changes["count"] = changes["number"] = changes["first"] = changes["tallied"] = 1
        return Credited(pick(changes, rules["live"] & converts), Details())

    def _keep_time(self, now_s: int) -> None:
        if now_s > 0 == self._now_s:  # what came before the time was known arrives now
            self._swept_s = now_s
            self.responses.rows["arrived_s"] = np.maximum(self.responses.rows["arrived_s"], now_s)
            forgets = self.catalog.experiments["forgets"][self.catalog.arms["experiment"]]
            if forgets.any():
                marks = self.enrolments.marks(np.flatnonzero(forgets[self.enrolments.rows["arm"]]), ARRIVED_S)
                self.enrolments.extras[marks] = np.maximum(self.enrolments.extras[marks], now_s)
        self._now_s = max(self._now_s, now_s)

    def _sweep(self) -> None:
        credits, now_s = self.credits.lists, self._now_s
        if not (kept := enrolments_to_keep(self.enrolments, credits, self.responses, self._newest_ms, now_s)).all():
            self.enrolments.keep(kept)
            credits.rows["enrolment"] = renumbered(kept)[credits.rows["enrolment"]]
            credits.keep(credits.rows["enrolment"] != NOWHERE)
            self.credits.forget_ids()
        if not (kept := responses_to_keep(self.responses, credits, self.catalog, now_s)).all():
            self.responses.keep(kept)
            credits.rows["response"] = renumbered(kept)[credits.rows["response"]]
        self._aliases.keep(self.catalog.experiments["live"][self.catalog.metrics["experiment"]])
        self._swept_s, self._unswept = now_s, 0


def _seconds(time_ms: int) -> int:
    return min(max(time_ms // 1000, 0), np.iinfo(np.uint32).max)
