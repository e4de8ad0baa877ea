"""T-MIFPE, Table 1: the losses in one untargeted run."""

from jostle.studies.contest import PROTOCOL, hold_contest
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study

NEEDS = ("model", "data")
TAKES = PROTOCOL


def run(study: Study) -> Outcome:
    return hold_contest(study, rivals=0)
