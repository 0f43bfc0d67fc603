"""statsforecast's AutoETS, from JSON on standard input to JSON on standard output.

It is a program of its own because statsforecast needs a pandas below 3, which would change the other suites.
"""

import json
import sys
import time
import warnings

import numpy as np
from statsforecast.models import AutoETS

warnings.simplefilter("ignore")
asked, answers = json.load(sys.stdin), []
start = time.process_time()
for history in asked["histories"]:
    found = AutoETS(season_length=asked["season"]).forecast(np.array(history), asked["horizon"], level=[90])
    answers.append([found[name].tolist() for name in ("mean", "lo-90", "hi-90")])
json.dump({"answers": answers, "seconds": (time.process_time() - start) / len(answers)}, sys.stdout)
