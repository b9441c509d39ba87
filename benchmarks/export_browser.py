"""Runs sentiment files in LiteRT.js, in headless Chromium, and compares its answers with Python's.

python benchmarks/export_browser.py DATA FILE.tflite...

The client is the one in docs/apps.md. This needs npm and chromium on PATH, and installs
@litertjs/core into a temporary folder.
"""

import argparse
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import unicodedata
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

from seqkit import runtime
from seqkit.data.tokenizer import normalize
from seqkit.runtime.vectors import TOLERANCES

DOC = Path(__file__).parents[1] / "docs/apps.md"
ODD_TEXTS = ["", " ", "STRAẞE ΟΔΟΣ İı ﬁne ｶﾞ Ꭰꭰ 🙂", "a\0b", "Good, and long. " * 1000]
SECONDS = 600
PAGE = """<!doctype html>
<script type="importmap">{"imports": {
  "@litertjs/core": "/node_modules/@litertjs/core/dist/index.js",
  "@litertjs/wasm-utils": "/node_modules/@litertjs/wasm-utils/dist/index.js"
}}</script>
<script type="module">
let reply;
try {
  const { load, normalize } = await import("/client.js");
  const { jobs, characters } = await (await fetch("/request.json")).json();
  reply = { characters: characters.map(normalize), jobs: [] };
  for (const { url, texts } of jobs) {
    const predict = await load(url), answers = [], times = [];
    for (const text of texts) {
      const start = performance.now();
      answers.push(await predict(text));
      times.push(performance.now() - start);
    }
    const refuses = await predict("long ".repeat(1e5)).catch(e => e) instanceof RangeError;
    reply.jobs.push({ answers, times, refuses });
  }
} catch (error) {
  reply = { error: String(error) };
}
await fetch("/", { method: "POST", body: JSON.stringify(reply) });
</script>
"""


class Handler(SimpleHTTPRequestHandler):
    replies: queue.Queue = queue.Queue()

    def do_POST(self) -> None:
        self.replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def browse(site: Path, profile: Path) -> dict[str, Any]:
    """What the site's page posts back."""
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update""".split()  # noqa: SIM905
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        command = ["chromium", *flags, f"--user-data-dir={profile}", address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                return Handler.replies.get(timeout=SECONDS)
            finally:
                browser.terminate()
                server.shutdown()


def ask(files: list[Path], texts: list[list[str]], characters: list[str]) -> dict[str, Any]:
    """The browser's answers for each file's texts, and how it normalizes each character."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        site = Path(folder, "site")
        install = ["install", "--silent", "--ignore-scripts", "--prefix", site, "@litertjs/core"]
        subprocess.run([shutil.which("npm"), *install], check=True)
        package = json.loads((site / "node_modules/@litertjs/core/package.json").read_bytes())
        version = subprocess.check_output(["chromium", "--version"], text=True).strip()
        print(f"LiteRT.js {package['version']}, {version}\n")
        [client] = re.findall(r"```js\n(.*?)```", DOC.read_text("utf-8"), re.DOTALL)
        (site / "client.js").write_text(client, "utf-8")
        (site / "index.html").write_text(PAGE)
        jobs = [{"url": f"/{index}.tflite", "texts": own} for index, own in enumerate(texts)]
        for index, file in enumerate(files):
            shutil.copy(file, site / f"{index}.tflite")
        (site / "request.json").write_text(json.dumps({"jobs": jobs, "characters": characters}))
        return browse(site, Path(folder, "profile"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Texts, as `seqkit predict` reads them.")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    if missing := [name for name in ("npm", "chromium") if not shutil.which(name)]:
        sys.exit(f"{missing} must be on PATH.")
    models = list(map(runtime.load, arguments.files))
    texts = [*models[0].preprocessor.reader.unlabelled(arguments.data), *ODD_TEXTS]
    tests = [[t for t in m.metadata["tests"] if t["signature"] == "predict"] for m in models]
    stored = [[bytes(test["inputs"]["text"]).decode() for test in own] for own in tests]
    everything = map(chr, range(sys.maxunicode + 1))
    characters = [c for c in everything if unicodedata.category(c) not in ("Cn", "Co", "Cs")]

    reply = ask(arguments.files, [texts + own for own in stored], characters)
    if "error" in reply:
        sys.exit(reply["error"])
    pairs = zip(characters, reply["characters"], strict=True)
    wrong = [character for character, found in pairs if found != normalize(character)]
    passed = not wrong
    columns = "file", "texts", "same label", "from Python", "from the vectors", "median ms"
    print(f"| {' | '.join(columns)} | refuses 500 kB |\n" + "|---" * 7 + "|")
    for file, model, own, job in zip(arguments.files, models, tests, reply["jobs"], strict=True):
        found, vectors = np.split(np.array(job["answers"]), [len(texts)])
        expected, kept = model.probabilities(texts), [t["outputs"]["probabilities"] for t in own]
        gaps = np.abs(found - expected).max(), np.abs(vectors[:, : len(kept[0])] - kept).max()
        same = np.sum(found.argmax(1) == expected.argmax(1))
        cells = file.name, len(texts), same, *(f"{gap:.1e}" for gap in gaps)
        print("|", " | ".join(map(str, [*cells, f"{np.median(job['times']):.1f}"])), end=" ")
        print(f"| {'yes' if job['refuses'] else 'NO'} |")
        passed &= job["refuses"] and max(gaps) <= TOLERANCES[model.metadata["quantize"]]
    print(f"\nOf {len(characters):,} characters, {len(wrong)} normalize otherwise than in Python.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
