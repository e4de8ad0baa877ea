"""Push barely adversarial examples on, so that they hold on another device or batch size."""

from dataclasses import replace

from torch import Tensor

from jostle.engine import Jobs, Runner
from jostle.engine.outcomes import Checked
from jostle.rows import put, take
from jostle.search import repertoire
from jostle.streams import Streams

_DESCENT = repertoire.descent(16, 0.3)


def deepen(runner: Runner, found: Checked, clear: Tensor, batch_size: int) -> None:
    """Attack on from each example that is not below its sample's `clear` margin.

    A deeper example replaces the first one in `found`. No verdict changes.
    """
    outcomes, examples = found
    rows = outcomes.broken.nonzero()[:, 0]
    barely = (outcomes.checked_margin[rows] >= clear[outcomes.sample[rows]]).nonzero()[:, 0]
    first = take(outcomes, rows[barely])
    place = dict(zip(first.sample.tolist(), barely.tolist(), strict=True))

    def starts(samples: Tensor) -> Tensor:
        return examples[[place[sample] for sample in samples.tolist()]].flatten(1)

    runner, samples = replace(runner, starts=starts), first.sample
    jobs = Jobs(samples, Streams.of(0, samples), first.prediction, enough=clear[samples])
    for findings in runner.run(_DESCENT.method, jobs, batch_size):
        new, points = runner.outcomes(jobs, findings)
        deeper = new.broken & (new.checked_margin < first.checked_margin[new.job])
        places = barely[new.job[deeper]]
        examples[places] = points[deeper[new.broken]].to(examples)
        put(
            (outcomes.prediction, outcomes.checked_margin),
            rows[places],
            (new.prediction[deeper], new.checked_margin[deeper]),
        )
