"""The cases with a peer. Each module is a topic, and so a row of the summary."""

from celery_conform.against.cases import (
    control,
    events,
    failures,
    formats,
    prefixes,
    retries,
    times,
    values,
    workflows,
)
from celery_conform.against.planning import Scenario

TOPICS = (values, formats, failures, retries, times, workflows, control, events, prefixes)
SCENARIOS = [
    scenario
    for topic in TOPICS
    for member in vars(topic).values()
    if isinstance(member, list)
    for scenario in member
    if isinstance(scenario, Scenario)
]
