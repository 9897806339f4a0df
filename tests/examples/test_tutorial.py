"""Follows docs/tutorial.md as a reader would, block by block."""

import os
import re
import subprocess
import sys
from pathlib import Path

from examples.practice_site import PORT

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def side_of(diff, marks):
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] in marks)


def type_in(project, session, practice):
    env = {**project.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        practice.asked.clear()
        done = subprocess.run(
            command, shell=True, cwd=project.path, env=env, capture_output=True, text=True
        )
        printed = re.sub(" +", " ", done.stdout + done.stderr)
        assert done.returncode == 0, printed
        for line in shown.splitlines():
            assert re.sub(" +", " ", line) in printed, command
        assert "replay" not in command or not practice.asked


def test_the_tutorial_does_what_it_says(project, practice):
    text = TUTORIAL.read_text().replace(f"http://127.0.0.1:{PORT}", practice.url)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert {kind for kind, _ in blocks} == {"", "console", "python", "diff"}
    spider = project.path / "shop.py"
    for kind, block in blocks:
        if kind == "console":
            type_in(project, block, practice)
        elif kind == "":  # The command that starts the practice site.
            practice.redesigned = "--redesigned" in block
        elif kind == "python":
            assert spider.read_text() == block
        else:
            old = side_of(block, " -")
            assert old in spider.read_text()
            spider.write_text(spider.read_text().replace(old, side_of(block, " +")))
