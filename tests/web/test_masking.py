import pytest

from crawlkit.text.redaction import escape_controls, is_secret_name, redact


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
        "Basic Income and Basic authentication",
        "unknown session: js",
        "KeyError: 'price'",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("piece", ["a", "://a:", "token", 'token="\\', "a=", "Bearer ", "://", "-"])
def test_a_hostile_megabyte_is_masked_to_its_end(piece):
    assert redact(piece * (2**20 // len(piece)) + "\n@ password=hunter2").endswith("=***")


def test_secret_names():
    secret = ["Authorization", "Set-Cookie", "X-CSRF-Token", "apiKey", "PHPSESSID", "client_secret"]
    plain = ["Accept", "author", "keywords", "item_key", "secretary", "Referer", "User-Agent", ""]
    assert [name for name in secret + plain if is_secret_name(name)] == secret


def test_a_terminal_gets_no_codes():
    assert (
        escape_controls("\x1b[2J\x9b\u202e\ud800 中文\n") == "\\x1b[2J\\x9b\\u202e\\ud800 中文\\n"
    )
    assert escape_controls("a\r\n\tb\rc", multiline=True) == "a\n\tb\\rc"
