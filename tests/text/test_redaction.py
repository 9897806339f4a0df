import ast
import random
import string

import pytest

from crawlkit.text.redaction import escape_controls, is_secret_name, redact
from tests.support.manual import ROOT


@pytest.mark.parametrize(
    "text",
    [
        "http://jo:{}@host/",
        "redis://:{}@host:6379/0",
        "socks5://jo@mail.example:{}@host:1080",
        "via http://jo:a/b#{}@host:8080 failed",
        "mongodb://jo:p@{}@one:1,two:2/db",
        "https://ghp_0123456789{}@host/repo",
        "https://host/?page=2&access_token={}&q=x",
        "https://host/?apiKey={}",
        "https://host/?key={}",
        "https://host/weather?q=Oslo&APPID={}",
        "https://host/?app_id={}&page=2",
        "https://host/bot123456:AAH{}Q9x7Lm2Pz8RtV4wK6yB1nC/getUpdates",
        "https://host/hooks/1/Zq8-x_{}-7Lm2P_z8RtV4w",
        "https://host/?X-Amz-Signature={}",
        "https://host/?user%5Bpassword%5D={}",
        "https://host/?next=%2Fa%3Ftoken%3D{}",
        "https://host/a;jsessionid={}",
        "https://host/#id_token={}",
        "Authorization: Digest a=b, response={}",
        "Cookie: theme=dark; id={}",
        "X-Api-Key: {}",
        "sent Bearer {} twice",
        "sent Basic {}==",
        '{{"password": "a \\" {}", "n": 1}}',
        "{{'Cookie': b'a=1; b={}'}}",
        "login(password='a {}')",
        'Client(auth=("jo", "{}"))',
        'PASSWORD = "{}"',
        "DB_PASSWORD={}",
    ],
)
def test_a_secret_is_masked_wherever_it_stands(text):
    masked = redact(text.format("s3cr3tV4lue"))
    assert "s3cr3t" not in masked and "***" in masked
    assert redact(masked) == masked


def test_what_stands_around_a_secret_is_kept():
    text = "GET http://jo:pw@host:81/a?token=abc&page=2 gave 403"
    assert redact(text) == "GET http://jo:***@host:81/a?token=***&page=2 gave 403"


@pytest.mark.parametrize(
    "text",
    [
        "http://host:8080/@jo?mail=jo@host",
        "http://[::1]:8080/a@b",
        "http://session:8080/",
        "https://host/?author=jo&keyword=x&passenger=2&design=a",
        "item_key=sku",
        "postgresql://one,two/db?target_session_attrs=read-write",
        "https://host/app?appid=730",
        "https://host/2026/01/02/ten-things-to-know-about-the-2026-budget-1234567.html",
        "https://host/Apple-iPhone-15-Pro-Max-256GB-A17/dp/B0CHX1W1XY",
        "https://host/files/AnnualReport2024FinalVersion.pdf",
        "https://host/items/550e8400-e29b-41d4-a716-446655440000",
        "https://host/status/12345678901234567890123/%E4%B8%AD%E6%96%87%E4%B8%AD%E6%96%87",
        "https://d1a2b3c4d5e6f7a8b9c0d1e2f3.cdn.example/",
        "Basic Income and Basic authentication",
        "unknown session: js",
        "KeyError: 'price'",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "://a:",
        "token",
        'token="\\',
        "a=",
        "Bearer ",
        "://",
        "-",
        "://a/a1",
        ' File "',
        "?ak=",
        'pw=("',
    ],
)
def test_a_hostile_megabyte_is_masked_to_its_end(piece):
    assert redact(piece * (2**20 // len(piece)) + "\n@ password=hunter2").endswith("=***")


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [(string.hexdigits[:16], 32), (string.ascii_letters + string.digits + "-_", 40)],
)
def test_random_tokens_in_a_path_are_cut_short(alphabet, length):
    rng = random.Random(1)
    for _ in range(200):
        token = "".join(rng.choices(alphabet, k=length - 1)) + "7"
        assert redact(f"see http://a/v3/{token}/x") == f"see http://a/v3/{token[:4]}***/x"


@pytest.mark.parametrize("margin", ["", "    | "])
def test_a_tracebacks_source_lines_are_left_alone(margin):
    lines = [
        "Traceback (most recent call last):",
        '  File "/spiders/shop.py", line 7, in parse',
        '    token = response.css("#token::text").get()',
        '    login(password=self.password, url=f"http://{user}:{password}@{host}")',
        "    ^^^^^",
        "ValueError: token=abc",
    ]
    traceback = "\n".join(margin + line for line in lines)
    assert redact(traceback) == traceback.replace("abc", "***")


def sentences_in(source):
    """The strings of a module that may be messages, but for docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [
        node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
    ]
    return [node.value for node in constants if isinstance(node.value, str) and " " in node.value]


def test_our_own_messages_are_left_alone():
    paths = [*ROOT.glob("crawlkit/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    texts = [text for path in paths for text in sentences_in(path.read_text())]
    assert [text for text in texts if redact(text) != text] == []


def test_secret_names():
    secret = ["Authorization", "Set-Cookie", "X-CSRF-Token", "apiKey", "PHPSESSID", "client_secret"]
    plain = ["Accept", "author", "keywords", "item_key", "secretary", "Referer", "User-Agent", ""]
    assert [name for name in secret + plain if is_secret_name(name)] == secret


def test_a_terminal_gets_no_codes():
    assert (
        escape_controls("\x1b[2J\x9b\u202e\ud800 中文\n") == "\\x1b[2J\\x9b\\u202e\\ud800 中文\\n"
    )
    assert escape_controls("a\r\n\tb\rc", multiline=True) == "a\n\tb\\rc"
