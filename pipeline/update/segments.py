"""An experiment's segments: which values are kept, their totals, and their part of a posterior."""

from math import ceil

import numpy as np

from ...agents.arrays import add_cells, distinct, places_in, with_arms
from ...agents.decisions.comparison import MOMENTS
from ...agents.decisions.evidence import PairEvidence
from ...agents.decisions.segments import SegmentEvidence, regrouped
from ...agents.state import State
from ..model.events import SegmentName
from ..model.experiment import Experiment
from ..model.limits import MAX_SEGMENT_VALUES, MAX_SEGMENT_VALUES_KEPT
from ..model.posterior import SegmentArm, SegmentReport
from ..model.sums import Cells, distinct_keys
from ..native.kernel import Array
from .lifts import lifts
from .strata import strata_of
from .tables import Tables, outcome_moments, tier
from .totals import add_exactly, exact_total

NONE, OTHER = "(none)", "(other)"
_CODE_BITS = 33
_OTHER_CODE = 1 << 32  # beyond those of values
_UNSTEADY = 0.1  # shifts of the split for each window, from which a whole window's split cannot stand for its parts'


class SegmentTotals(State):
    counts: Array  # (2, segments, arms): units, and those that responded
    outcomes: Array  # (3, tiers, segments, arms)

    def add(self, name: str, segment: Array, cells: Cells) -> None:
        if name == "segment_units":
            add_cells(self.counts[0], (segment, cells.keys["arm"]), cells.totals["units"])
        else:
            add_cells(self.counts[1], (segment, cells.keys["arm"]), cells.totals["responded"])
            self.outcomes = add_exactly(self.outcomes, segment, cells)

    def regrouped(self, into: Array, segments: int) -> "SegmentTotals":
        return SegmentTotals(regrouped(self.counts, into, segments), regrouped(self.outcomes, into, segments))


class Segments(State):
    """A segment is one value of one field. Those kept are the first by length and name, whichever came first."""

    keys: Array  # (segments,), rising: the field's index, then the value's code
    names: list[str]
    received: SegmentTotals
    seen: SegmentTotals  # in closed windows
    evidence: SegmentEvidence

    @classmethod
    def start(cls, experiment: Experiment) -> "Segments":
        fields = len(experiment.segments)
        keys = np.array([field << _CODE_BITS | code for field in range(fields) for code in (0, _OTHER_CODE)], np.int64)
        received, seen = (SegmentTotals(np.zeros((2, len(keys), 0)), np.zeros((3, 1, len(keys), 0))) for _ in range(2))
        evidence = SegmentEvidence.start(experiment.censor_ms / experiment.window_ms, 0, len(keys), 0)
        return cls(keys, [NONE, OTHER] * fields, received, seen, evidence)

    def configure(self, experiment: Experiment, control: int) -> None:
        """Evidence is kept only against the control, so another control starts it anew."""
        arms = len(experiment.arms)
        for totals in (self.received, self.seen):
            totals.counts, totals.outcomes = with_arms(totals.counts, arms), with_arms(totals.outcomes, arms)
        self.evidence.add_arms(arms)
        if control != self.evidence.control:
            self.evidence.restart(control)

    def name(self, names: list[SegmentName]) -> None:
        known = dict(zip(self.keys.tolist(), self.names, strict=True))
        named = {one.field << _CODE_BITS | one.code: one.name for one in names} | known
        if len(named) == len(known):
            return
        ranked = sorted(named, key=lambda key: (key >> _CODE_BITS, key % _OTHER_CODE > 0, len(named[key]), named[key]))
        keys = np.array(ranked, np.int64)
        field = keys >> _CODE_BITS
        keys = np.sort(keys[np.arange(len(keys)) - field.searchsorted(field) < MAX_SEGMENT_VALUES_KEPT + 2])
        if np.array_equal(keys, self.keys):
            return
        before, self.keys, self.names = self.keys, keys, [named[key] for key in keys.tolist()]
        into = self._find(before)
        self.received, self.seen = self.received.regrouped(into, len(keys)), self.seen.regrouped(into, len(keys))
        self.evidence.regroup(into, len(keys))

    def receive(self, tables: Tables) -> set[str]:
        """Gives one code to all values that are not kept, as none of those ever will be. Names the tables changed."""
        changed = set()
        for name, segment, cells in self._located(tables):
            self.received.add(name, segment, cells)
            if ((value := (self.keys % (1 << _CODE_BITS))[segment]) != cells.keys["value"]).any():
                cells.keys["value"] = value
                changed.add(name)
        return changed

    def observe(self, tables: Tables, experiment: Experiment, whole: PairEvidence) -> None:
        strata = strata_of(experiment)
        closed = whole.closed_until * strata.length // strata.slices
        parts = []
        for name, segment, cells in self._located(tables):
            self.seen.add(name, segment, cells)
            terms, tiers = np.zeros((1 + MOMENTS, len(cells))), np.zeros(len(cells), np.int64)
            if name == "segment_units":
                terms[0] = cells.totals["units"]
            else:
                terms[1:], tiers = outcome_moments(cells), tier(cells)
            parts.append((cells.keys["window"], tiers, segment, cells.keys["arm"], terms))
        if parts:
            window, tiers, segment, arm, terms = (np.concatenate(columns, -1) for columns in zip(*parts, strict=True))
            which = places_in(windows := distinct(window), window)
            split = whole.units_around(strata.of(windows, 0), strata.of(windows, strata.slices - 1))
            self.evidence.add(window, tiers, segment, arm, terms, split, which, closed)
        self.evidence.close(closed)

    def report(
        self, experiment: Experiment, whole: PairEvidence, latest: bool, compared: bool
    ) -> dict[str, dict[str, SegmentReport]]:
        """Lifts are given if arms can be `compared`."""
        totals = self.received if latest else self.seen
        groups, into = self._groups(totals.counts[0].sum(1))
        totals, arms = totals.regrouped(into, len(groups)), experiment.arm_names
        fields = np.array([field for field, _ in groups])
        comparison, differs = self.evidence.compare(into, fields, experiment.measure != "conversion")
        if not compared or whole.shifts > _UNSTEADY * ceil(len(whole.status) / max(whole.strata_a_window, 1)):
            comparison, differs = comparison._replace(information=0 * comparison.information), differs & False
        units, responded = totals.counts.astype(np.int64).tolist()
        rows = zip(units, responded, exact_total(totals.outcomes).tolist(), strict=True)
        report: dict[str, dict[str, SegmentReport]] = {field: {} for field in experiment.segments}
        for (field, name), row, lift, differ in zip(
            groups, rows, lifts(comparison, self.evidence.control), differs.tolist(), strict=True
        ):
            if any(row[0]):
                report[experiment.segments[field]][name] = SegmentReport(
                    arms={
                        arm: SegmentArm(allocations=allocations, responses=responses, total=total, lift=own)
                        for arm, allocations, responses, total, own in zip(arms, *row, lift, strict=True)
                    },
                    differs=[arm for arm, shown in zip(arms, differ, strict=True) if shown],
                )
        return report

    def uneven(self, experiment: Experiment, whole: PairEvidence) -> tuple[str, int, float, Array] | None:
        """As `SegmentEvidence.uneven`, with the segment in words."""
        fields = self.keys >> _CODE_BITS
        if not (found := self.evidence.uneven(fields, whole)):
            return None
        return f"{experiment.segments[fields[found[0]]]} “{self.names[found[0]]}”", *found[1:]

    def _groups(self, units: Array) -> tuple[list[tuple[int, str]], Array]:
        """The fields and names to report, the largest first, and each segment's place among them."""
        fields, sizes = (self.keys >> _CODE_BITS).tolist(), units.tolist()
        shown: list[dict[str, None]] = [{} for _ in range(fields[-1] + 1)]
        for _, name, field in sorted(zip((-size for size in sizes), self.names, fields, strict=True)):
            if name not in (NONE, OTHER) and len(shown[field]) < MAX_SEGMENT_VALUES:
                shown[field][name] = None
        groups = [(field, name) for field, names in enumerate(shown) for name in (*names, NONE, OTHER)]
        places = {group: place for place, group in enumerate(groups)}
        into = [places.get((field, name), places[field, OTHER]) for field, name in zip(fields, self.names, strict=True)]
        return groups, np.array(into)

    def _located(self, tables: Tables) -> list[tuple[str, Array, Cells]]:
        return [
            (name, self._find(cells.keys["field"] << _CODE_BITS | cells.keys["value"]), cells)
            for name in ("segment_units", "segment_outcomes")
            if (cells := tables.get(name))
        ]

    def _find(self, keys: Array) -> Array:
        firsts, which = distinct_keys(keys)  # few, and a search among them is slow
        rows = self.keys.searchsorted(keys := keys[firsts])
        unkept = np.flatnonzero(self.keys[rows] != keys)
        rows[unkept] = self.keys.searchsorted(keys[unkept] >> _CODE_BITS << _CODE_BITS | _OTHER_CODE)
        return rows.take(which)
