import io
import json
import logging

from crawlkit.spider.logs import make_log


def test_both_renderers_get_a_message_with_its_secrets_masked(capsys):
    file = io.StringIO()
    log = make_log(file=file).bind(token="s3cret")
    log.warning("Got %s", "http://me:s3cret@a.test/\x1b", status=200)
    shown, record = capsys.readouterr().err, json.loads(file.getvalue())
    assert "warning: Got http://me:***@a.test/\\x1b  token=***  status=200" in shown
    assert (record["level"], record["token"], record["status"]) == ("warning", "***", 200)
    assert "s3cret" not in file.getvalue()


def test_an_exception_is_logged_with_its_traceback(capsys):
    try:
        {}["price"]
    except KeyError:
        make_log().exception("No price")
    assert "error: No price\nTraceback" in capsys.readouterr().err


def test_the_level_and_file_only_keep_a_message_off_stderr(capsys):
    file = io.StringIO()
    log = make_log(file=file, level=logging.INFO)
    log.debug("hidden")
    log.info("finished", file_only=True)
    assert capsys.readouterr().err == ""
    assert json.loads(file.getvalue()).keys() == {"time", "level", "event"}
