"""Real processes, and callbacks that crash or hang them."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crawlkit.store.lmdb.folder import Folder
from tests.support.project import until
from tests.support.redis_servers import DURABLE, Redis

SEGFAULT = "ctypes.string_at(0)"
REGEX = "re.match(r'(a+)+$', 'a' * 60 + '!')"
# A mutex that is locked twice: no signal ends the wait, and the GIL is held.
DEADLOCK = "[*map(ctypes.PyDLL(None).pthread_mutex_lock, [ctypes.create_string_buffer(64)] * 2)]"
TIMEOUT = 4  # An innocent page must not reach it, even on a very busy machine.
OTHERS = [0, 1, 2, 4, 5]
SCRIPT = "import spider; print(sorted(i['title'] for i in spider.Demo().start().items))"
ON_A_THREAD = f"""
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor().submit(exec, {SCRIPT!r}, {{}}).result()
"""


@pytest.mark.parametrize(
    ("poison", "settings", "words"),
    [
        (SEGFAULT, {}, "Segmentation fault"),
        (SEGFAULT, {"callback_workers": 2}, "Segmentation fault"),
        (f"await trio.to_thread.run_sync(lambda: {SEGFAULT})", {}, "Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", {}, "SIGKILL"),
        ("os._exit(0)", {"callback_workers": 2}, "exit code 0"),
        (REGEX, {}, "callback_timeout"),
        ("time.sleep(600)", {"callback_workers": 2}, "callback_timeout"),
        ("sum(1 for _ in iter(int, 1))", {"event_loop": "asyncio"}, "callback_timeout"),
        (DEADLOCK, {}, "callback_timeout"),
        ("await trio.sleep_forever()", {"callback_workers": 2}, "callback_timeout"),
        ("[(time.sleep(0.2), await trio.sleep(0)) for _ in range(3000)]", {}, "callback_timeout"),
    ],
)
def test_one_command_fails_the_poison_page_and_no_other(shop, poison, settings, words):
    # Every page awaits first, so that innocent ones are in flight at the death.
    sleep = "asyncio.sleep" if "event_loop" in settings else "trio.sleep"
    shop.spider(
        f"await {sleep}(0.05 if n == 3 else 0.1)\nif n == 3: {poison}",
        callback_timeout=TIMEOUT if words == "callback_timeout" else None,
        **settings,
    )
    done = shop.project.run("--fresh", exit=3)
    assert (shop.numbers(), done.stats["run"]) == (OTHERS, 1)
    [failure] = shop.failures()
    assert failure["url"].endswith("/3") and words in failure["cause"]
    if "os." not in poison:  # Nothing can record where a process was when it was killed.
        assert poison in failure["traceback"]
    assert not list(shop.project.path.glob(".crawlkit/*/activity-*"))


def test_a_task_that_a_callback_starts_is_timed_too(shop):
    spin = f"""
        async def spin(): {REGEX}
        async with trio.open_nursery() as nursery:
            if n == 3: nursery.start_soon(spin)
    """
    shop.spider(spin, callback_timeout=TIMEOUT)
    shop.project.run(exit=3)
    assert shop.numbers() == OTHERS


def test_a_crash_that_does_not_happen_again_fails_nothing(shop):
    shop.spider(f"if n == 3 and not os.path.exists('once'): open('once', 'w'); {SEGFAULT}")
    assert "/3" in shop.project.run().stderr
    assert shop.numbers() == list(range(6))


def test_a_restart_resets_no_limit(shop):
    shop.spider(f"if n == 3: {SEGFAULT}", concurrent_requests=1, max_pages=6)
    assert not shop.project.run().stats["completed"]
    assert shop.numbers() == [0, 1, 2, 4]


def test_a_restart_loses_no_piped_seed(shop, site):
    shop.spider(f"if n == 3: {SEGFAULT}", methods="parse = product")
    # More than one read's worth, so that the list is still being read at the crash.
    urls = f"{site.url}/3\n" + "# padding\n" * 50_000 + "".join(f"{site.url}/{n}\n" for n in OTHERS)
    shop.project.run("--urls", "-", input=urls, exit=3)
    assert shop.numbers() == OTHERS


def test_a_scripts_next_start_gets_past_the_page(shop):
    shop.spider(f"if n == 3: {SEGFAULT}")
    shop.project.python("-c", SCRIPT, exit=-signal.SIGSEGV)
    assert shop.project.python("-c", SCRIPT).stdout.strip() == str(OTHERS)


@pytest.mark.parametrize(
    ("poison", "script"),
    [
        pytest.param(REGEX, SCRIPT, id="only the timer can"),
        pytest.param("sum(1 for _ in iter(int, 1))", ON_A_THREAD, id="only the thread can"),
    ],
)
def test_a_script_interrupts_a_spinning_callback(shop, poison, script):
    shop.spider(f"if n == 3: {poison}", callback_timeout=TIMEOUT)
    assert shop.project.python("-c", script).stdout.strip() == str(OTHERS)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_users_kill_leaves_no_process_and_blames_no_page(shop, workers):
    project, marker = shop.project, shop.project.path / "inside"
    wait = """
        if n == 3 and not os.path.exists("go"):
            with open("pid", "w") as file: file.write(str(os.getpid()))
            os.rename("pid", "inside")
            time.sleep(600)
    """
    shop.spider(wait, callback_workers=workers)
    for _ in range(2):
        process = project.spawn("run", "spider.py")
        until(marker.exists)
        os.kill(process.pid, signal.SIGKILL)
        until(lambda: not is_alive(marker.read_text()))
        # A process shows as dead before its last thread has ended and released the job.
        until(lambda: Folder(project.path / ".crawlkit/demo").lock_holder() is None)
        marker.unlink()
    project.write("go", "")
    project.run()
    assert shop.numbers() == list(range(6))


def test_killing_the_child_and_then_the_command_blames_no_page(shop):
    project, inside = shop.project, shop.project.path / "inside"
    shop.spider(
        """
        if n == 3 and not os.path.exists("go"):
            open("inside", "w")
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        # The supervisor has noted the death by the time that its next child kills it.
        methods="""
        if os.path.exists("inside"):
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        """,
        concurrent_requests=1,
    )
    for _ in range(3):
        project.run(exit=-signal.SIGKILL)
        inside.unlink()
    project.write("go", "")
    project.run()
    assert shop.numbers() == list(range(6))


def test_the_supervisor_reaps_the_orphans_that_it_inherits(shop):
    def inherit_orphans_as_process_1_does():
        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1)

    orphan = """
        import subprocess
        pid = int(subprocess.check_output("sleep 0.1 >/dev/null & echo $!", shell=True))
        while os.path.exists(f"/proc/{pid}"): await trio.sleep(0.01)
    """
    shop.spider(orphan, callback_timeout=30)
    shop.project.run(preexec_fn=inherit_orphans_as_process_1_does)
    assert shop.numbers() == list(range(6))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_replay_gets_past_the_page_too(shop):
    shop.spider()
    shop.project.run()
    shop.spider(f"if n == 3: {SEGFAULT}")
    done = shop.project.crawlkit("replay", "spider.py", "-o", "replayed.jsonl", exit=3)
    assert SEGFAULT in done.stdout + done.stderr
    assert shop.project.titles("replayed.jsonl") == list(map(str, OTHERS))


def test_a_replay_recovers_the_page_once_the_spider_is_fixed(shop):
    shop.spider(f"if n == 3: {SEGFAULT}")
    shop.project.run(exit=3)
    shop.spider()
    shop.project.crawlkit("replay", "spider.py", "--commit")
    assert (shop.numbers(), shop.failures()) == (list(range(6)), [])


def test_no_worker_of_a_cluster_is_lost_to_the_page(shop, tmp_path_factory):
    shop.spider(f"if n == 3: {SEGFAULT}", lease_time=2)
    with Redis(tmp_path_factory.mktemp("redis"), *DURABLE) as redis:
        words = ("run", "spider.py", "--job", redis.url, "-o")
        workers = [shop.project.spawn(*words, f"{name}.jsonl") for name in ("items", "other")]
        assert [worker.wait(100) for worker in workers] == [3, 3]
    assert shop.numbers() == OTHERS


@pytest.mark.parametrize("workers", [1, 2])
def test_one_ctrl_c_for_the_whole_process_group_only_pauses(shop, workers):
    wait = """
        open("inside", "w")
        while not os.path.exists("go"): await trio.sleep(0.01)
    """
    shop.spider(wait, callback_workers=workers, concurrent_requests=1)
    with subprocess.Popen(
        [sys.executable, "-m", "crawlkit", "run", "spider.py", "-o", "items.jsonl"],
        cwd=shop.project.path,
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until((shop.project.path / "inside").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert any(b"Pausing" in line for line in process.stderr)
        shop.project.write("go", "")
        assert b"paused" in process.stderr.read()
    assert (process.returncode, shop.numbers()) == (130, [0])
