"""A stand-in for Hugging Face, on loopback."""

import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants


@contextmanager
def serving(file, cache):
    """This process's hub has `file` as the released weights. The server's `environment` does that for another.

    Its `status` is an HTTP code, or None for silence, and `asked` counts the requests for the file.
    """
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            known = self.path == "/Gynjn/MVP/resolve/main/mvp.pt"
            server.asked += known
            if known and server.status is None:
                finished.wait(120)
                return
            self.send_response(server.status if known else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{"b" * 64}"')
            self.send_header("Content-Length", str(file.stat().st_size if known else 0))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if "mvp.pt" in self.path:
                with file.open("rb") as content:
                    shutil.copyfileobj(content, self.wfile)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        address = f"http://127.0.0.1:{server.server_port}"
        server.status, server.asked = 200, 0
        server.environment = {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "HF_HOME": str(cache)}
        server.environment["HF_HUB_CACHE"] = str(cache)
        # The library has read its environment already.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", address)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_TOKEN_PATH", str(cache / "token"))
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            finished.set()
            server.shutdown()
            shutil.rmtree(cache, ignore_errors=True)
