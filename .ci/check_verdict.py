"""Fails unless the referee's verdict is clean and its sizes are those that `crunch --json` reported."""

import json
import sys
from pathlib import Path

report, verdict = (json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:])

problems = [f"{count} concepts or rules are faulty: {fault}" for fault, count in verdict["faults"].items()]
if not verdict["lossless"]:
    problems.append("the result is not lossless")
if verdict["bits"] >= verdict["input_bits"]:
    problems.append("the result saves nothing")
for stage, prefix in [("before", "input_"), ("after", "")]:
    for measure in ("symbols", "bits"):
        reported, expected = report[stage][measure], verdict[prefix + measure]
        if abs(reported - expected) > 0.06:  # The referee rounds to a tenth.
            problems.append(f"{measure} {stage}: we report {reported}, the referee {expected}")
sys.exit("\n".join(problems) or None)
