"""T-MIFPE, Table 2: the losses, aimed in turn at the nine nearest wrong classes."""

from jostle.studies.contest import PROTOCOL, hold_contest
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study

NEEDS = ("model", "data")
TAKES = PROTOCOL


def run(study: Study) -> Outcome:
    return hold_contest(study, rivals=9)
