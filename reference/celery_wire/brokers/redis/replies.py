"""What each of Redis's error replies means for us. No I/O."""

import re
from enum import Enum, auto

from celery_wire.errors import BrokerBlocked, BrokerMisconfigured, BrokerUnavailable, SendRefused


class Kind(Enum):
    """What is to be done about an error reply."""

    # Wait, and try again on the same connection.
    PASSING = auto()
    # The same, but only consuming messages will end it.
    FULL = auto()
    # Treated as passing, so that it never fails or quarantines a task.
    UNKNOWN = auto()
    # The server has become a replica. Only a new connection finds the new primary.
    DEMOTED = auto()
    # Sending this message again will not help, but other messages can be sent.
    REFUSED = auto()
    # The user may not touch one key. That refuses a message for it, and stops all else.
    KEY_DENIED = auto()
    # Nothing works until someone changes the server or the URL.
    MISCONFIGURED = auto()


_NO_CLUSTER = "Redis Cluster is not supported"
_NO_COMMAND = "Redis 6.2 or later is needed, and this command must not be renamed"

# The first match counts. Patterns are not anchored, since Redis 6.2 puts other text in front of an
# error from within a script. Until 7.2 such an error has its own wording for a missing permission.
_TABLE = (
    (r"\bREADONLY\b|\bUNBLOCKED force unblock", Kind.DEMOTED, ""),
    (r"\bOOM\b", Kind.FULL, ""),
    (r"\b(LOADING|MISCONF|BUSY|NOREPLICAS|MASTERDOWN|TRYAGAIN|NOSCRIPT)\b", Kind.PASSING, ""),
    (r"max number of clients", Kind.PASSING, ""),
    (r"\bWRONGTYPE\b|invalid bulk length|exceeds maximum allowed size", Kind.REFUSED, ""),
    (r"to access (a|the|one of the) (\S+ )?key|can't access at least one", Kind.KEY_DENIED, ""),
    (r"\bNOPERM\b|ACL failure in script|user executing the script", Kind.MISCONFIGURED, ""),
    (r"\b(WRONGPASS|NOAUTH|DENIED)\b|\bERR AUTH\b|invalid password", Kind.MISCONFIGURED, ""),
    (r"DB index is out of range", Kind.MISCONFIGURED, ""),
    (r"\b(MOVED|ASK|CROSSSLOT|CLUSTERDOWN)\b|in cluster mode", Kind.MISCONFIGURED, _NO_CLUSTER),
    (r"[Uu]nknown (Redis )?command", Kind.MISCONFIGURED, _NO_COMMAND),
    # Not replies, but the same in effect.
    (r"live master \(AuthenticationError\)|certificate verify failed", Kind.MISCONFIGURED, ""),
)


def kind_of(error: Exception) -> Kind:
    return _look_up(cause_of(error))[0]


def cause_of(error: Exception) -> str:
    """The text of a reply or of a redis-py error, without passwords or task arguments."""
    text = str(error)
    if text.startswith("No master found"):  # It lists the options of every sentinel's connection.
        found = re.findall(r" - (?:\w+:)?(\w+Error)|\[SSL[^]]*\] ([^(]*\w)", text)
        causes = ", ".join(dict.fromkeys(kind or of_tls for kind, of_tls in found))
        return "no sentinel names a live master" + (f" ({causes})" if causes else "")
    quoted = r"(?s)^Command # .* of pipeline caused error: |, with args beginning with.*"
    return re.sub(quoted, "", text)


class Errors:
    """Makes the library's errors for one server, which they name without its password."""

    def __init__(self, what: str, location: str, unavailable: type[Exception]) -> None:
        self._subject = f"the {what} at {location}"
        self._unavailable = unavailable

    def unavailable(self, cause: str) -> Exception:
        return self._unavailable(f"cannot use {self._subject}: {cause}")

    def translate(self, error: Exception, is_send: bool) -> Exception:
        """`is_send` says that the command wrote a message, which its sender can give up on."""
        kind, advice = _look_up(cause := cause_of(error))
        is_broker = self._unavailable is BrokerUnavailable
        # A backend that denies one result's key denies them all.
        if is_send and (kind is Kind.REFUSED or (kind is Kind.KEY_DENIED and is_broker)):
            return SendRefused(f"{self._subject} refused: {cause}")
        unavailable = self.unavailable(f"{cause} ({advice})" if advice else cause)
        if is_broker and kind is Kind.FULL:
            return BrokerBlocked(*unavailable.args)
        if is_broker and kind in (Kind.REFUSED, Kind.KEY_DENIED, Kind.MISCONFIGURED):
            return BrokerMisconfigured(*unavailable.args)
        return unavailable


def _look_up(text: str) -> tuple[Kind, str]:
    found = ((kind, advice) for pattern, kind, advice in _TABLE if re.search(pattern, text))
    return next(found, (Kind.UNKNOWN, ""))


class KeepsCode:
    """For redis-py's parsers, which drop a reply's first word if they have a class for it."""

    @classmethod
    def parse_error(cls, response: str) -> Exception:
        error: Exception = super().parse_error(response)  # type: ignore[misc]
        error.args = (response,)
        return error
