"""Using a dashboard over HTTP, as a browser with no JavaScript does."""

import html
import re
from urllib.parse import parse_qsl

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import TIMEOUT, wait_until

TOKEN = "a token/for+tests"


def text_of(page):
    """What a reader sees in its main part."""
    main = page.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def keys_in(page):
    return re.findall(r'name="key" value="(\w+)"', page)


def links_in(page, start):
    found = map(html.unescape, re.findall(r'(?:href|formaction)="([^"]*)"', page))
    return [link for link in found if link.startswith(start)]


def button(page, **parameters):
    """The address of the first button that asks for a change with just these parameters."""
    links = links_in(page, "/changes?")
    return next(link for link in links if dict(parse_qsl(link[9:])) == parameters)


class Client:
    def __init__(self, url):
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False

    def request(self, method, path, **options):
        return self.session.request(method, self.url + path, timeout=TIMEOUT, **options)

    def get(self, path, **parameters):
        response = self.request("GET", path, params=parameters)
        assert response.status_code == 200, text_of(response.text)
        return response.text

    def wait_for(self, path, text, **parameters):
        """Returns the page once it shows the text."""

        def page():
            response = self.request("GET", path, params=parameters)
            assert response.status_code in (200, 503), response.text
            return text in text_of(response.text) and response.text

        return wait_until(page)

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/"))[1]

    def post(self, path, **form):
        form = {"csrf": self.csrf} | form
        return self.request("POST", path, data=form, headers={"Origin": self.url})

    def propose(self, path, keys=()):
        """Returns the change's path, and the text of its confirmation."""
        response = self.post(path, key=keys)
        assert response.status_code == 200, text_of(response.text)
        change = response.url.removeprefix(self.url)
        return change, self._after(change, "counting")

    def confirm(self, change):
        assert self.post(f"{change}/confirm").status_code == 200
        return self._after(change, "running")

    def change(self, path, keys=()):
        """Returns the text of its outcome."""
        return self.confirm(self.propose(path, keys)[0])

    def metrics(self, queue="celery"):
        families = text_string_to_metric_families(self.get("/metrics"))
        return {
            sample.name.removeprefix("celery_wire_"): sample.value
            for family in families
            for sample in family.samples
            if sample.labels in ({}, {"queue": queue})
        }

    def wait_for_metrics(self, **expected):
        return wait_until(lambda: (m := self.metrics()).items() >= expected.items() and m)

    def _after(self, change, phase):
        def text():
            page = self.get(change)
            return f'data-phase="{phase}"' not in page and text_of(page)

        return wait_until(text, 5 * TIMEOUT)
