"""The real tune kind, whose folds first obey the request as a scripted job's parts do."""

from dataclasses import replace

from pgknn.jobs import tune
from tests.jobs.scripted import obey


def advance(job, done):
    return tune.advance(replace(job, request=job.request["tune"]), done)


def run(job, spec):
    obey(job, spec["fold"])
    return tune.run(replace(job, request=job.request["tune"]), spec)
