"""A page as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The page allows no script of its own, so the question is asked from a frame around it.
_FRAME = """<!doctype html><meta charset="utf-8"><body><script>
function ask(window) {{
  const document = window.document, all = selector => [...document.querySelectorAll(selector)];
  return ({expression});
}}
</script><iframe src="{url}" width="{width}" height="900"
  onload="answer.textContent = JSON.stringify(ask(this.contentWindow))"></iframe><pre id="answer"></pre>"""


def evaluate(page, expression, width=1200):
    """The value of a JavaScript expression, which may use `window`, `document` and `all(selector)`."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("THE HTML REPORT WAS NOT TESTED IN A BROWSER: install chromium and put it on PATH")
    frame = page.with_name("frame.html")
    frame.write_text(_FRAME.format(expression=expression, url=page.as_uri(), width=width), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *_FLAGS.split(), *as_root, f"--user-data-dir={page.parent / 'profile'}", frame.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=False)
    answer = re.search(r'<pre id="answer">(.+)</pre>', done.stdout, re.DOTALL)
    assert answer, done.stderr
    return json.loads(html.unescape(answer[1]))
