"""A real nginx before a team's daemon, with the settings that the manual gives."""

import re
from contextlib import contextmanager

from harness import ROOT, WORK, eventually

_FRAME = """
daemon off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log {folder}/access.log;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    {server}
}}
"""


@contextmanager
def nginx_before(team, port, certificate, key):
    page, folder = (ROOT / "docs/reference/team.md").read_text(), team.admin.cwd
    server = re.search(r"```nginx\n(.+?)```", page, re.DOTALL)[1]
    ours = {
        "443 ssl": f"127.0.0.1:{port} ssl",
        "1:7443": f"1:{team.port}",
        "/etc/ssl/gpu.crt": certificate,
        "/etc/ssl/gpu.key": key,
    }
    for theirs, value in ours.items():
        server = server.replace(theirs, str(value))
    config = team.admin.write("nginx.conf", _FRAME.format(folder=folder, server=server))
    nginx = team.admin.spawn_program(WORK / "unpacked/usr/sbin/nginx", "-e", "stderr", "-c", config)
    try:
        eventually((folder / "nginx.pid").exists)
        yield
    finally:
        nginx.terminate()
        nginx.wait()
