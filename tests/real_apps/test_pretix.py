"""pretix puts a ticket in a cart, and refuses one that is sold out, on our worker."""

SHOP = """
import django
from django.conf import settings
from django.core.management import call_command

django.setup()
# The tables are made from the models, which saves minutes of migrations.
settings.MIGRATION_MODULES = {each.label: None for each in django.apps.apps.get_app_configs()}
call_command("migrate", run_syncdb=True, skip_checks=True, verbosity=0)

from django.utils.timezone import now
from django_scopes import scopes_disabled
from pretix.base.models import Event, Organizer
from pretix.base.settings import GlobalSettingsObject

GlobalSettingsObject().settings.update_check_perform = False
with scopes_disabled():
    organizer = Organizer.objects.create(name="Hall", slug="hall")
    event = Event.objects.create(
        organizer=organizer, name="Concert", slug="concert", date_from=now().replace(year=2100)
    )
    ticket = event.items.create(name="Ticket", default_price=23)
    event.quotas.create(name="Seats", size=1).items.add(ticket)
"""
CUSTOMERS = """
import django

django.setup()

from django_scopes import scopes_disabled
from pretix.base.models import CartPosition, Item
from pretix.base.services.cart import CartError, add_items_to_cart

with scopes_disabled():
    ticket = Item.objects.get()
    items = [{"item": ticket.pk, "variation": None, "count": 1}]
    add_items_to_cart.delay(ticket.event_id, items, "first").get(timeout=120)
    try:
        add_items_to_cart.delay(ticket.event_id, items, "second").get(timeout=120)
    except CartError:
        print("The second is refused")
    print(*(f"{each.cart_id} pays {each.price}" for each in CartPosition.objects.all()))
"""


def test_a_cart_is_filled(redis_url, installed, tmp_path, monkeypatch):
    # Without a [sentry] section it reports to nobody. SHOP turns its update check off.
    (tmp_path / "pretix.cfg").write_text(
        f"[pretix]\nurl = http://127.0.0.1\ndatadir = {tmp_path}/data\n"
        f"[celery]\nbroker = {redis_url}\nbackend = {redis_url}\n"
    )
    monkeypatch.setenv("PRETIX_CONFIG_FILE", str(tmp_path / "pretix.cfg"))
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "pretix.settings")
    pretix = installed("pretix")
    pretix.run("python", "-c", SHOP)
    command = "-A", "pretix.celery_app", "worker", "-c", "2", "-l", "info"
    worker = pretix.start("celery-wire", *command)
    pretix.wait_until(lambda: " ready." in worker.log, worker)

    output = pretix.run("python", "-c", CUSTOMERS)
    assert output.splitlines()[-2:] == ["The second is refused", "first pays 23.00"]
    assert worker.stop() == 0
    assert "add_items_to_cart" in worker.log
