"""Tiny wheels, and an index on the loopback address that serves them."""

import base64
import contextlib
import functools
import hashlib
import http.server
import threading
import zipfile
from pathlib import Path


def build_wheel(folder, name, version, files, *, requires=(), python=None, tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    fields += [f"Requires-Python: {python}"] if python else []
    files = {
        **files,
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = ""
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(text.encode())}\n"
    Path(folder).mkdir(exist_ok=True)
    wheel = Path(folder, f"{name}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in {**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
            archive.writestr(path, text)
    return wheel


def build_toy(folder, version, rate, **options):
    """A release of `toy`, for which `python -m toy` prints `rate`."""
    return build_wheel(folder, "toy", version, {"toy.py": f"print('{rate} samples/sec')\n"}, **options)


@contextlib.contextmanager
def serve_index(folder, *, login=None, attributes=None):
    """Yields the index's address. `attributes` adds to the link of a version, as in {"1.1": "data-yanked"}."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *_):
            pass

    for wheel in sorted(Path(folder).glob("*.whl")):
        name, version = wheel.name.split("-")[:2]
        page = Path(folder, "simple", name, "index.html")
        page.parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as file:
            file.write(f'<a href="../../{wheel.name}" {(attributes or {}).get(version, "")}>{wheel.name}</a>\n')
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://{f'{login}@' if login else ''}127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
            thread.join()
