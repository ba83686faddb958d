"""Which of ruff's rules each lens runs, how much each weighs, and why it matters.

A rule is a ``warning`` or ``critical`` only if code that trips it is usually wrong. What is often meant
is ``info``, and style is left out. benchmarks/quality/silence.py measures the effect of a change here.
"""

from __future__ import annotations

from typing import NamedTuple

DOES_NOT_COMPILE = "Python refuses to compile this, so the module cannot be imported."


class Rule(NamedTuple):
    lens: str
    severity: str
    why: str


_TABLE = {
    "correctness": {
        "critical": {
            "F821 F823 PLE0118": "The name has no value here, so this line raises when it runs.",
            "F501 F502 F503 F505 F506 F507 F508 F509 F521 F524 F525 PLE1300 PLE1307": (
                "The format and its arguments do not agree, so this line raises when it runs."
            ),
            "F404 F407 F621 F622 F701 F702 F704 F706 F707 PLE0115 PLE0117 PLE1132 PLE1142 PLE1700": (
                DOES_NOT_COMPILE
            ),
            "B016 B030 F633 F901 PLE0100 PLE0101 PLE0237 PLE0241 PLE0643 PLE1507 PLW0245 PLW1501 RUF016": (
                "This raises an unintended error when it runs."
            ),
        },
        "warning": {
            "B006 B039 RUF008 RUF024": "One object is shared, so a change to it shows up in every later use.",
            "B012": "Leaving a finally block this way discards any exception in flight.",
            "B002 B015 PLW0133": "The result is thrown away. An assignment, assert or raise may be missing.",
            "B003": "This replaces the mapping, and leaves the process's environment as it was.",
            "B025 B029 PLW0711": "This handler does not catch all that it appears to.",
            "B031": "The group is used up after its first pass.",
            "B035 F601 F602": "A later value silently replaces an earlier one with the same key.",
            "F632": "`is` compares identity, and equal values need not be the same object.",
            "F634 PLW0177": "The condition has the same result whatever the values are.",
            "RUF034": "Both branches give the same value.",
            "F504 F522 F523": "An argument never reaches the formatted text.",
            "PLE1205 PLE1206": "Logging cannot format this message, so it is lost.",
            "PLE0302 PLE0303 PLE0304 PLE0305 PLE0307 PLE0308 PLE0309": (
                "Python raises TypeError when it uses this special method."
            ),
            "PLE0604 PLE0605": "A star import of this module fails.",
            "PLW2101": "A lock made in place is shared with nobody, so it protects nothing.",
            "ASYNC105": "Without await, the call does nothing.",
            "RUF006": "The loop holds tasks weakly, so this one can vanish, and its error is never seen.",
            "T100": "A debugger would stop the program here.",
        },
        "info": {
            "B023": "If the function runs after this pass of the loop, it sees a later value.",
            "B005 PLE1310": "strip removes a set of characters, not a prefix or suffix.",
            "B020 F402": "The loop's variable replaces a name that is still in use.",
            "E722": "This also catches KeyboardInterrupt and SystemExit.",
            "F822": "Unless the module supplies the name at run time, a star import of it fails.",
            "PLE0704": "This raises RuntimeError unless a caller is handling an exception.",
            "PLR0124 PLW0127": "Both sides are the same. Another name may be meant.",
            "W605": "Python warns of this escape, and a later version will refuse it.",
        },
    },
    "security": {
        "critical": {
            "PLE2502": "Direction controls can make code read differently from how it runs.",
        },
        "warning": {
            "S602 S605": "Whoever controls part of this string can run commands. Pass a list, with no shell.",
            "S608": "Whoever controls a value in this string can rewrite the query. Pass it as a parameter.",
            "S307": "Whoever controls this text can run code.",
            "S506": "This loader can build any object. Use yaml.safe_load.",
            "S323 S501 S507": "The peer is not verified, so anyone on the path can pose as it.",
            "S304 S305 S502 S503 S505": "This cipher, key size or protocol is broken.",
            "S201": "The debugger lets whoever reaches it run code.",
            "S306": "Another process can take the name before it is opened. Use mkstemp.",
        },
        "info": {
            "S102 S301 S302": "This runs code from its input, which must therefore be trusted.",
            "S103": "Other users of the machine get access to the file.",
            "S113": "With no timeout, a silent server stalls this call for ever.",
            "S202": "An archive can write outside the target folder. Pass filter='data'.",
            "S324": "This hash is not safe for passwords or signatures.",
            "S610 S611": "Raw SQL is not escaped.",
            "S701": "Values reach the page unescaped.",
        },
    },
    "performance": {
        "warning": {
            "ASYNC210 ASYNC212 ASYNC221 ASYNC222 ASYNC250 ASYNC251": (
                "Every other task on the event loop waits until this call returns."
            ),
        },
        "info": {
            "ASYNC220 ASYNC230": "This blocks the event loop for as long as the system takes.",
            "ASYNC110": "Polling adds delay and load. Wait on an event.",
            "B019": "The cache keeps every instance alive.",
            "RUF017": "Each step copies the whole list so far.",
            "PERF101 PERF102": "This builds values that are never used.",
        },
    },
    "structure": {
        "warning": {
            "PIE794": "The second definition silently replaces the first.",
        },
        "info": {
            "F811": "The earlier definition is replaced before anything uses it.",
            "F841": "The value is never read. A use of it may be missing.",
            "F401": "Nothing in this module uses the import.",
            "B018": "The value is thrown away. A call or an assignment may be missing.",
            "PLW0120": "With no break in the loop, the else block always runs.",
        },
    },
    "test": {
        "warning": {
            "F631 PLW0129": "The assertion has the same result whatever the code does.",
            "PGH005": "A mock accepts any attribute, so this checks nothing.",
            "PT010": "With no exception named, the check cannot run.",
        },
        "info": {
            "B017": "Any error passes this check, even a mistake in the test itself.",
            "PT014": "The same case runs twice. Another may be meant.",
            "RUF018": "Under python -O the assignment does not happen.",
        },
    },
}

LENSES = tuple(_TABLE)
RULES = {
    code: Rule(lens, severity, why)
    for lens, severities in _TABLE.items()
    for severity, groups in severities.items()
    for codes, why in groups.items()
    for code in codes.split()
}
