"""Making an implementation's text safe to print."""

import pytest

from celery_conform.printable import printable


@pytest.mark.parametrize(
    "form",
    [
        "no redis://:{}@host:1/2 here",
        "amqp://user:{}@host/%2F",
        "amqp://me@example.com:{}@host",
        "redis://{}@host",
        "cut short: amqp://user:{}",
        "sentinel://:{}@a:26379;sentinel://:{}@b:26379/0",
        "amqp://a:{}@one,amqp://b:{}@two",
        "redis://host/0?password={}",
        "redis://host/0?db=1&sentinel_password={}&x=2",
        "rediss://host?ssl_keyfile=k.pem&SSL_Password={} failed",
        "redis+socket:///run/redis.sock?pass%77ord={}",
        "redis://a?password={};redis://b?password={}",
        "https://host/?api_key={}&access_token={}&X-Amz-Signature={}",
        "https://host/?a=1&amp;client_secret={}",
        "https://host/?next=redis://host?password={}",
        "url=redis%3A%2F%2Fuser%3A{}%40host%2F0",
        "redis%3a%2f%2fhost%3Fdb%3D1%26password%3D{}%26x%3D2",
        r'{{"url":"redis:\/\/:{}@host","node":"w@h"}}',
        r'{{"url":"redis://host?db=1\u0026password={}","node":"w@h"}}',
        r'"{{\"url\": \"redis://host?password={}\"}}"',
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "p%40ss%2Fw", "it's!"])
def test_a_secret_in_a_url_is_hidden(form, secret):
    assert printable(form.format(*[secret] * 3)) == form.format(*["***"] * 3)


@pytest.mark.parametrize("secret", ["p@ss", "a/b", "a#b?c", "a:b", "12/3", "a;b,c"])
def test_a_password_that_is_not_escaped_is_hidden(secret):
    assert printable(f"redis://me:{secret}@host/0") == "redis://me:***@host/0"


def test_a_url_that_can_be_read_in_two_ways_is_hidden_in_both():
    assert printable("redis://me:a?key=b@host/0") == "redis://me:***"


def test_a_secret_is_hidden_before_the_line_is_cut():
    assert "hunt" not in printable("a" * 1985 + "redis://:hunter2@host")


@pytest.mark.parametrize(
    "line",
    [
        "worker@host on redis://host:6379/0?db=1&routing=x as me@example.com",
        '{"url":"redis://host:6379/0","node":"w@h"}',
        "https://example.com/@scope/package",
        "redis://[::1]:6379: refused. Give redis://HOST:PORT, or redis://host:6379.",
    ],
)
def test_text_without_a_secret_is_kept(line):
    assert printable(line) == line


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("é", "é"),
        ("\x1b[2J\r", r"\x1b[2J\r"),
        ("a" * 2005, "a" * 2000 + " ... and 5 more characters"),
    ],
)
def test_output_is_shown_as_text(line, shown):
    assert printable(line) == shown
