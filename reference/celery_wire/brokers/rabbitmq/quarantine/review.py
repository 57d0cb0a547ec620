"""Adding to a queue's quarantine, and listing, replaying and dropping what is there."""

import logging
from contextlib import ExitStack, closing

from celery_wire.brokers.base import Decide, Decision
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.messages import Incoming, from_amqp
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.quarantine.records import Entry, replayed_copy, write_entry
from celery_wire.brokers.rabbitmq.quarantine.snapshot import Snapshot
from celery_wire.brokers.rabbitmq.quarantine.store import Editor, Place, locked, read_entries
from celery_wire.brokers.rabbitmq.quarantine.version_1 import take_version_1, version_1_queue
from celery_wire.errors import BrokerBlocked, BrokerUnavailable, SendRefused
from celery_wire.protocol.safety.kept import Kept, Label, read_label, write_label

logger = logging.getLogger(__name__)


def quarantined_copy(queue: str, original: Incoming, label: Label) -> Publication:
    entry = Entry.of(write_label(label), original.content_header, original.body)
    return _place(queue).publication(write_entry(entry))


class RabbitQuarantine:
    """The KeptStore interface for quarantined messages."""

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher

    def count(self, queue: str) -> int:
        name = version_1_queue(queue)
        old = self._publisher.on_channel(lambda channel: topology.count_messages(channel, name))
        with closing(read_entries(self._address, _place(queue))) as entries:
            return len(entries) + (old or 0)

    def review(self, queue: str, decide: Decide) -> None:
        with ExitStack() as stack:
            entries = stack.enter_context(closing(read_entries(self._address, _place(queue))))
            refusal = self._migrate(queue, entries)
            editor, has_dropped = None, False
            for entry in entries:
                original, digest = entry.original, entry.digest
                label = read_label(entry.fields, digest[:12])
                decision = decide(Kept(label, queue, original.body, from_amqp(original)))
                if decision is Decision.KEEP:
                    continue
                if refusal:
                    raise refusal
                editor = editor or stack.enter_context(
                    locked(self._address, self._publisher, _place(queue))
                )
                # Otherwise another operator was first.
                if digest in editor.entries:
                    if decision is Decision.REPLAY:
                        copy = Publication.into_existing(queue, replayed_copy(original))
                        self._publisher.publish([copy])
                    editor.remove(digest)
                    has_dropped |= decision is Decision.DROP
            if editor and (has_dropped or editor.needs_compaction):
                _compact(editor, queue)

    def _migrate(self, queue: str, entries: Snapshot) -> Exception | None:
        """Move what version 1 stored, and add it to `entries`. Returns why it cannot be moved."""
        refusal = None
        with take_version_1(self._address, queue) as old:
            for entry, delete in old:
                entries.add(entry)
                if refusal is None:
                    try:
                        self._publisher.publish([_place(queue).publication(write_entry(entry))])
                        delete()
                    except (BrokerBlocked, SendRefused) as error:
                        refusal = error
        return refusal


def _place(queue: str) -> Place:
    return Place("quarantined", queue)


def _compact(editor: Editor, queue: str) -> None:
    try:
        editor.compact()
    except (BrokerUnavailable, SendRefused) as error:
        logger.warning(
            "What has left the quarantine of %s stays on disk until the next drop: %s", queue, error
        )
