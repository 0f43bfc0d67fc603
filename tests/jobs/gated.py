"""The real tune kind, whose folds first obey the request as a scripted job's parts do."""

from pgknn.jobs import tune
from tests.jobs.scripted import obey


def advance(job, finished):
    job.request = job.request["tune"]
    return tune.advance(job, finished)


def run_part(job, spec):
    if spec != tune.LEAKAGE_PART:
        obey(job, spec["batch"][0]["fold"])
    return tune.run_part(job, spec)
