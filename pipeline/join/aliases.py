"""Links from an alias to its units. They are kept on the alias's shard, which copies its responses to each unit's.

A response that counts for two units is still one event. So each match of a copied response sends a receipt, and the
shard that gathers its receipts puts the tallies right.
"""

import logging

import numpy as np

from ...agents.state import State
from ..model.events import RECEIPTS, RESPONSES, Events, spread
from ..model.limits import MAX_LINKS
from ..model.sums import Cells, Sums, columns_of, combine, concatenate, filled, matrix, pick
from ..native.kernel import Array
from .journal import DUPLICATE, LATE
from .lists import Lists, ListsSnapshot, Names

LINK = np.dtype([("unit_key", "u8"), ("unit_check", "u4")])
_RECEIPTS = "origin metric", "matched timely"
_NO_RECEIPTS = Cells.empty(*_RECEIPTS)


class AliasesSnapshot(State):
    links: ListsSnapshot
    receipts: Cells
    origins: int  # given out so far
    sent: int

    @classmethod
    def none(cls) -> "AliasesSnapshot":
        return cls(Lists.none(LINK), Cells.empty(*_RECEIPTS), 0, 0)


class Aliases:
    def __init__(self, snapshot: AliasesSnapshot, responses: Lists) -> None:
        self.links, self._receipts, self._responses = Lists(snapshot.links), Sums(snapshot.receipts), responses
        self._origins, self._sent = snapshot.origins, snapshot.sent
        self._copies: list[Array] = []
        self._unsent: list[Cells] = []

    def snapshot(self) -> AliasesSnapshot:
        return AliasesSnapshot(self.links.snapshot(), self._receipts.cells(), self._origins, self._sent)

    def link(self, links: Array) -> tuple[Array, int]:
        """Gives the rows of those that are new, and how many are past the limit."""
        links = pick(links, (links["key"] != links["unit_key"]) | (links["check"] != links["unit_check"]))
        heads = self.links.heads(Names.of(links))
        known = self.links.walk(np.unique(heads))[0]
        # Among the alias's known links and the batch's, in that order, the first of each pair stands.
        aliases = np.append(self.links.nodes["key"][known], links["key"])
        units = np.append(self.links.rows["unit_key"][known], links["unit_key"])
        standing = np.sort(np.unique(aliases * np.uint64(0x9E3779B97F4A7C15) + units, return_index=True)[1])
        by_alias = standing[aliases[standing].argsort(kind="stable")]
        allowed = np.arange(len(by_alias)) - aliases[by_alias].searchsorted(aliases[by_alias]) < MAX_LINKS
        if rejected := int(np.count_nonzero(~allowed)):
            logging.getLogger("lagwise").warning("%d links are rejected: an alias has at most %d", rejected, MAX_LINKS)
        new = links.take(np.sort(by_alias[allowed & (by_alias >= len(known))]) - len(known))
        added = self.links.push(Names.of(new))
        filled(self.links.rows[added], columns_of(new))
        return np.arange(added.start, added.stop), rejected

    def waiting_for(self, links: Array) -> tuple[Array, Array]:
        """Pairs of a held response and one of these links."""
        responses, list_of = self._responses.walk(self._responses.heads(Names.of(self.links.nodes.take(links))))
        own = ~self._responses.rows["copy"][responses]
        return responses[own], links[list_of[own]]

    def linked_to(self, responses: Array) -> tuple[Array, Array]:
        """Pairs of one of these responses and a link."""
        responses = responses[~self._responses.rows["copy"][responses]]
        links, list_of = self.links.walk(self.links.heads(Names.of(self._responses.nodes.take(responses))))
        return responses[list_of], links

    def copy(self, responses: Array, links: Array) -> None:
        held = self._responses.rows
        unnamed = np.unique(responses[held["origin"][responses] == 0])
        serial = (self._origins + np.arange(len(unnamed))).astype(np.uint64)
        held["origin"][unnamed] = self._responses.nodes["key"][unnamed] + (serial << np.uint64(1)) | np.uint64(1)
        self._origins += len(unnamed)
        copies, units = (
            filled(np.zeros(len(responses), RESPONSES), columns_of(held.take(responses))),
            self.links.rows.take(links),
        )
        copies["key"], copies["check"] = units["unit_key"], units["unit_check"]
        self._copies.append(copies)

    def write_receipts(self, changes: Array) -> None:
        if changes["origin"].any():
            changes = pick(changes, (changes["origin"] != 0) & changes["tallied"] & (changes["status"] <= LATE))
            count = changes["count"]
            columns = columns_of(changes) | {"matched": count, "timely": count * (changes["status"] <= DUPLICATE)}
            self._unsent.append(_NO_RECEIPTS.like(columns, len(changes)))

    def take_receipts(self, receipts: Array, tallies: Array) -> None:
        cells = combine(_NO_RECEIPTS.like(columns_of(receipts), len(receipts)))
        rows = self._receipts.rows_for(cells.keys)
        before = self._receipts.totals[rows]
        self._receipts.totals[rows] = after = before + matrix(cells.totals)
        # Each match after its first is one more offer, or the response would seem to leave fewer than none unmatched.
        further = np.maximum(after[:, 0], 1) - np.maximum(before[:, 0], 1)
        np.add.at(tallies["offered"], cells.keys["metric"], further.astype(np.int64))
        np.add.at(tallies["shared"], cells.keys["metric"], (after[:, 1] > 1).astype(np.int64) - (before[:, 1] > 1))

    def onward(self) -> Events:
        if not (self._copies or self._unsent):
            return Events.of()
        cells = combine(_NO_RECEIPTS, *self._unsent)
        receipts = filled(np.zeros(len(cells), RECEIPTS), columns_of(cells.keys, cells.totals))
        copies = concatenate([np.zeros(0, RESPONSES), *self._copies])
        receipts["check"] = spread(receipts["metric"])  # they are few, and a message to every shard would cost more
        for records in (copies, receipts):
            records["place"] = self._sent + np.arange(len(records))
            self._sent += len(records)
        self._copies, self._unsent = [], []
        return Events.of(responses=copies, receipts=receipts)

    def keep(self, live_metrics: Array) -> None:
        """Links serve every experiment, later ones too, and so stay until none is running."""
        receipts = self._receipts.cells()
        self._receipts = Sums(receipts[live_metrics[receipts.keys["metric"]]])
        if not live_metrics.any():
            self.links.keep(np.zeros(len(self.links), bool))
