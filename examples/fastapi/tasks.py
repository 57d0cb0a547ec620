"""The app and its task. Both the web service and the worker import this module."""

import re
from collections import Counter

from celery_wire import App
from pydantic import BaseModel, Field

app = App("reports")


class Document(BaseModel):
    text: str
    top: int = Field(default=3, ge=1)


class Report(BaseModel):
    words: int
    most_common: dict[str, int]


@app.task(name="reports.analyze")
def analyze(document: Document) -> Report:
    counts = Counter(re.findall(r"\w+", document.text.lower()))
    return Report(words=counts.total(), most_common=dict(counts.most_common(document.top)))
