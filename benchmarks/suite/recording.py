"""What standard AutoAttack leaves of a model, and what that costs."""

import time

import pyautoattack
from torch import Tensor

from benchmarks.case import Case


def record_autoattack(case: Case) -> dict:
    passes = {"forward": 0, "backward": 0}

    def count_backward(gradient: Tensor) -> None:
        passes["backward"] += len(gradient)

    def metered(x: Tensor) -> Tensor:
        logits = case.model(x)
        passes["forward"] += len(x)
        if logits.requires_grad:
            logits.register_hook(count_backward)
        return logits

    began = time.process_time()
    adversary = pyautoattack.AutoAttack(metered, seed=0, device=case.x.device, **case.threat)
    examples, _ = adversary.run_standard_evaluation(case.x, case.y)
    seconds = time.process_time() - began
    survivors = case.survivors(examples)
    return {
        **case.threat,
        "start": case.start,
        "count": len(case.x),
        "clean": int(case.correct(case.x).sum()),
        "robust": int(survivors.sum()),
        "survivors": "".join(str(int(flag)) for flag in survivors),
        **passes,
        "cpu_seconds": round(seconds, 1),
    }
