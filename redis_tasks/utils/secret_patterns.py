"""Says which names hold secrets, and where the secrets are in a text.

The text may come from anyone, so every search takes linear time. A repeat is bounded, or its
pattern can't start again inside what it has read, or the caller skips what it has read.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]

# The patterns for names are matched against lower-case words with spaces between them.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|secret(?!ar)|token(?!i[sz])|credential|authori[sz]ation|cookie"
    r"|signature|(api|access|private) ?key|. keys?$|card num|credit card|session ?id|sessid"
    r"|\b(auth|pass|pwd?|pin|otp|jwt|cvv|cvc|ssn|dsn|bearer)\b"
)
# Any vendor's name can precede "key", so it is the harmless keys that are listed.
_HARMLESS_WORDS = re.compile(
    r"\b(idempoten\w+|cache|sort|sorting|primary|foreign|object|s|blob|bucket|file|storage|row"
    r"|partition|shard|range|routing|unique|dedup\w*|debounce|lock|limit|concurrency|fairness"
    r"|group|lookup|natural|composite|index|order|dict|redis|translation|issue|project|public"
    r"|parent|source|destination|missing|duplicate|unknown|extra) keys?$"
    r"|\b(max|min|num|n|total|prompt|completion|input|output|cached|reasoning|new) tokens\b"
)
_ABOUT_A_SECRET = re.compile(
    r" (count|limit|length|usage|type|name|file|path|stdin|expiry|at|error|exception|warning)$"
    r"|^no "
)
_WORDY_NAME = re.compile(r"pass|pwd|key", re.I)
_HEADER_NAME = re.compile(r"(authorization|cookie)$", re.I)

_QUOTE = r"""\\{0,15}["']"""  # each level of escaping adds backslashes
_SCHEME = r"(?i:bearer|basic|token|digest|api-?key)"
# A value that starts with one of these words is the rest of a sentence.
_PROSE = (
    r"(?i:an?|the|this|that|it|is|was|are|has|of|to|or|and|for|in|with|must|can|cannot|could"
    r"|should|may|no|not|yes|none|null|true|false|please|required|requires|missing|invalid|expired"
    r"|expected|incorrect|empty|too|unable|failed|denied|field|option|flag|argument|str|bytes)"
    r"""(?=[.,;:)\]}"']{0,9}(?:\s|$))"""
)
_PLACEHOLDER = r"(?:\{\}|:[a-z_]{1,40}|%s|%\(\w{1,60}\)s|\$\d{1,3}|\?)(?![^\s\"'&,;:)\]])"

# Each of these patterns has one group, which is the secret.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        # A URL's password may hold any of /?#@. A port followed by a path is not a password.
        r"""://[^\s:/"\[]{0,100}:(?!\d{1,5}[/?#,]|\{\w{1,40}\}@)((?:(?!://)[^\s"])+)@""",
        r"""(?<!http)(?<!https)://[^\s:/"\[]{0,100}:(\d{1,5}[/#](?:(?!://)[^\s"?])*)@""",
        r"://([\w-]{20,300})@",
        rf"\b(?i:bearer) {{1,9}}(?!{_PROSE}|(?i:tokens?|auth|authentication|authorization|scheme"
        r"|header|realm|error)\b(?![\w-]))([\w.~+/=|:-]*[\w=])",
        r"\b(?i:basic) (?![A-Z]?[a-z]+\b|[A-Z]+\b)([A-Za-z0-9+/]{6,}=*)",
        r"\b(?i:token) (?=[\w.-]{0,40}\d)([\w.-]{20,})",
        r"\b((?:eyJ|[sr]k_(?:live|test)_|sk-|gh[opsu]_|github_pat_|xox[abps]-|AKIA)[\w.-]{12,})",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[\s\S]*)",
        r"(?i)<(?:\w{1,20}:)?\w{0,30}(?:password|secret|token|api_?key)>([^<]+)(?:</|$)",
        # A short option holds a password only in certain programs.
        *(
            rf"""\b{program}\b[^\n]{{0,300}}?[ "']{option}([^\s"']+)"""
            for program, option in (
                (r"(?:mysql|mariadb)\w{0,9}", "-p"),
                (r"""(?:sshpass|docker["', ]{1,4}login)""", r"""-p["', ]{1,4}"""),
                ("redis-cli", r"""-a["', ]{1,4}"""),
                ("curl", r"""(?:-u|--user)["', ]{1,4}[^\s:]{0,100}:"""),
            )
        ),
    )
]

# This matches a name and whatever joins it to a value.
_ASSIGNMENT = re.compile(
    rf"""
    (?<![\w-]) (?P<name> [\w-]++ )
    (?:
        (?P<joint> \)=\( | %3[Dd] | %5[Dd]= )               # PostgreSQL's detail, or a quoted URL
      | (?P<quoted> {_QUOTE} )? \]? [ \t]{{0,40}}
        (?P<sign> :[ ]str[ ]= | => | [:=!]= | = | :(?!:|//) ) [ \t]{{0,40}}
      | (?P<comma> {_QUOTE} , \s{{0,40}} ) (?= b?{_QUOTE} )  # a header's pair, or an argv list
      | (?P<space> [ ]{{1,9}} )
    )
    """,
    re.VERBOSE,
)
_QUERY_SECRET = re.compile(r"(?:(?<=[?&])|(?<=&amp;))(?:key|sig)=", re.I)
_OPENS_PAIR = re.compile(rf"[(\[]b?{_QUOTE}\Z")
_LIST_GOES_ON = re.compile(rf"""b?{_QUOTE}[^"'\n]{{0,60}}["'],""")
_NEXT_OPTION = re.compile(rf"(?:b?{_QUOTE})?--?[a-z]")
_STARTS_LINE = re.compile(r"(?:\n|\\n)[ \t]*\Z")

_NO_VALUE = re.compile(
    rf"{_PROSE}|{_PLACEHOLDER}"
    rf"""|f?["'](?:{_SCHEME}[ ](?=["'{{]|{_PLACEHOLDER})|{_PLACEHOLDER}["'])"""
    # Form libraries list a field's errors under its name.
    r"""|\[(?:ErrorDetail\(string=)?["'][A-Z][a-z]{1,20}(?: [\w,]{1,20}){2,30}\.["']"""
)
_TWO_WORDS = re.compile(r"[A-Z]?[a-z]{1,14} [a-z]{2,14}\b")
_COUNT = re.compile(r"\d{1,9}\b(?!-)")
_CALL = re.compile(r"(?:await )?[a-z_][\w.]{0,80}[(\[]")
_OPENING_QUOTE = re.compile(r"""[bfru]{0,2}(?P<escape>\\{0,15})(?P<quote>\"\"\"|'''|["'])""")
_OPENING_BRACKET = re.compile(r"[(\[{]|<(?=\w)|[A-Za-z]{1,40}\((?=[\w=]{0,40}[\"'{\[])")
_BRACKET_OR_QUOTE = re.compile(rf"[()\[\]{{}}<>]|{_QUOTE}")
_QUOTE_OR_NEWLINE = re.compile(r"""\\++["']?|["'\n]""")
# A word ends at a delimiter only if another field, or the end of a string, seems to follow.
_BARE_WORD = re.compile(
    rf"""(?:{_SCHEME}[ ])?(?:[^\s&;,"'\\]|[&;,](?![\w. -]{{1,60}}=|\s|$|["'])"""
    r"""|["'](?![\s,:;.)\]}>"'\\]|$)|\\(?![rn"'\\]))*+"""
)
_REST_OF_FIELD = re.compile(r"(?:(?!, |\\[rn])[^\r\n])*+")
_REST_OF_HEADER = re.compile(
    r"""(?:="(?![,)\]} ])[^"\n]{0,500}"|(?!\\[rn]|["'](?:[,)\]}]|[ ]-|[ ]http|$))[^\r\n])*+"""
)
_AFTER_STRING = re.compile(r"[,)\]}\n]|$")

_FRAME = re.compile(
    r'^([ |]{2,40}+)File "[^"\n]*+", line \d.*+\n(?P<source>(?:\1  .*+\n?)++)', re.M
)
_FIELD = re.compile(r"""(?:f["'])?\{[\w.]""")  # an f-string's field is code too
_LITERAL = re.compile(r"""(?P<open>[(\[]?[bfru]{0,2}(["'])(?:\\.|(?!\2).)*+)\2?""")


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    if _ABOUT_A_SECRET.search(words):
        return False
    # Only the harmless words are dropped, so that `secret_project_key` is still a secret.
    return bool(_SECRET_NAME.search(_HARMLESS_WORDS.sub("plain", words)))


def is_count_name(name: str) -> bool:
    """Return whether a number under this name counts secrets or words, rather than being one."""
    return name.lower().endswith(("tokens", "keys"))


def find_secrets(text: str) -> Iterator[Span]:
    """Yield the start and end of each secret. They come in no order, and may overlap."""
    for shape in _SHAPES:
        yield from (found.span(1) for found in shape.finditer(text))
    code, done = _code_in(text), 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done or found.end() in code or not _assigns_secret(found):
            continue
        start, done = _value_after(found)
        if start < done:
            yield start, done


def _code_in(text: str) -> set[int]:
    """Return the positions in a traceback's source lines at which no literal secret can begin."""
    code: set[int] = set()
    for frame in _FRAME.finditer(text):
        code.update(range(*frame.span("source")))
        for literal in _LITERAL.finditer(text, *frame.span("source")):
            code.difference_update(range(*literal.span("open")))
        code.update(field.start() for field in _FIELD.finditer(text, *frame.span("source")))
    return code


def _assigns_secret(found: re.Match[str]) -> bool:
    text, name, at = found.string, found["name"][-100:], found.end()
    is_option = name.startswith("-")
    if found["space"] and not is_option:
        # SQL and many messages put a quoted password straight after the word.
        return name.lower() == "password" and text.startswith("'", at)
    if not (is_secret_name(name) or _QUERY_SECRET.match(text, found.start())):
        return False
    if _NO_VALUE.match(text, at) or (is_count_name(name) and _COUNT.match(text, at)):
        return False
    if is_option and (found["space"] or found["comma"]):
        return not _NEXT_OPTION.match(text, at)
    if found["comma"]:
        return bool(_OPENS_PAIR.search(_before(found))) and not _LIST_GOES_ON.match(text, at)
    if found["quoted"] or _OPENING_QUOTE.match(text, at):
        return True
    if found["sign"] == ":":
        return not _is_sentence(found)
    passes_variable = text.startswith((f"{name},", f"{name})"), at)
    return not passes_variable and not (found[0].endswith(" ") and _CALL.match(text, at))


def _is_sentence(found: re.Match[str]) -> bool:
    """Return whether a colon introduces an explanation, as in "can't get token: timed out"."""
    before = _before(found)
    if before.endswith(("/", "@")):  # the name belongs to a file or a host
        return True
    # A password, a key or a header may be plain words. A dotted name is a task's or a class's.
    if _HEADER_NAME.search(found["name"]) or _WORDY_NAME.search(found["name"]):
        return before.endswith(".") and bool(_TWO_WORDS.match(found.string, found.end()))
    words = _TWO_WORDS.match(found.string, found.end())
    return words is not None and not re.match(rf"{_SCHEME} (?!{_PROSE})", words[0])


def _before(found: re.Match[str]) -> str:
    """Return the few characters before a match, with a newline for the start of the text."""
    start = found.start()
    return found.string[start - 40 : start] if start > 40 else f"\n{found.string[:start]}"


def _value_after(found: re.Match[str]) -> Span:
    text, start = found.string, found.end()
    if quote := _OPENING_QUOTE.match(text, start):
        return quote.end(), _end_of_string(quote)
    if bracket := _OPENING_BRACKET.match(text, start):
        # The word may go on, because a password can start with a bracket.
        return start, _end_of(_BARE_WORD, text, _end_of_brackets(text, bracket.end()))
    pattern = _BARE_WORD
    if not found["quoted"] and (found["sign"] == ":" or found[0].endswith("= ")):
        if _HEADER_NAME.search(found["name"]):
            pattern = _REST_OF_HEADER
        elif _STARTS_LINE.search(_before(found)):
            pattern = _REST_OF_FIELD
    return start, _end_of(pattern, text, start)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    value = pattern.match(text, start)
    return start + len(value[0].rstrip(")]}>")) if value else start


def _end_of_string(opening: re.Match[str]) -> int:
    """Return where a string's content ends. One that was cut off ends with its line."""
    text, quote, depth = opening.string, opening["quote"], len(opening["escape"])
    if len(quote) == 3:
        end = text.find(quote, opening.end())
        return len(text) if end < 0 else end
    for mark in _QUOTE_OR_NEWLINE.finditer(text, opening.end()):
        if mark[0] == "\n":
            return mark.start()
        # The closing quote is escaped as the opening one is, and may follow escaped backslashes.
        extra = len(mark[0]) - 1 - depth
        if mark[0][-1] != quote or extra % (2 * depth + 2):
            continue
        # A `repr` doubles the backslash of a quote within the string, which then looks the same.
        if not extra or _AFTER_STRING.match(text, mark.end()):
            return mark.end() - 1 - depth
    return len(text)


def _end_of_brackets(text: str, at: int) -> int:
    """Return the position after the bracket that closes the one before `at`."""
    depth = 1
    while depth and (mark := _BRACKET_OR_QUOTE.search(text, at)):
        if quote := _OPENING_QUOTE.match(text, mark.start()):
            at = _end_of_string(quote) + len(quote[0])
        else:
            depth += 1 if mark[0] in "([{<" else -1
            at = mark.end()
    return len(text) if depth else min(at, len(text))
